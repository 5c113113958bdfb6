"""`push_to_hub` uploads what the training run wrote, and nothing else in its folder."""

from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import HfApi
from huggingface_hub.utils import filter_repo_objects

from tests.support.commands import run
from tests.support.data import completions
from tests.support.runs import contents, training_keys
from tests.support.sweeps import sweep
from tests.support.training import sft

MODEL = {"model.safetensors", "config.json", "tokenizer.json", "README.md", "prompt_format.json"}


@pytest.fixture
def uploads(monkeypatch):
    """The files and the token of each upload, chosen by the Hub client's own filter."""
    seen = []

    def upload_folder(_, folder_path, token, allow_patterns=None, ignore_patterns=None, **__):
        files = contents(folder_path)
        names = filter_repo_objects(list(files), allow_patterns=allow_patterns, ignore_patterns=ignore_patterns)
        seen.append(SimpleNamespace(files={name: files[name] for name in names}, token=token))
        (done := Future()).set_result(None)
        return done

    monkeypatch.setattr(HfApi, "create_repo", lambda _, name, **__: SimpleNamespace(repo_id=f"me/{name}"))
    monkeypatch.setattr(HfApi, "upload_folder", upload_folder)
    return seen


def test_a_command_uploads_no_study_and_no_file_of_the_users(tiny, keys, uploads):
    sweep(**keys | {"output_dir": "out/study"})
    Path("out/notes.txt").write_text("mine")
    run("sft", **training_keys(tiny, save_strategy="steps", save_steps=2), push_to_hub=True, hub_strategy="checkpoint")
    assert len(uploads) == 5 and all(set(each.files) >= MODEL for each in (uploads[0], uploads[-1]))
    assert [name for each in uploads for name in each.files if "/" in name or name.startswith(("notes", "."))] == []
    assert {"resolved_recipe.yaml", "run.json"} <= set(uploads[-1].files) and not Path("out/.pushing").exists()


def test_a_trainer_pushes_with_its_token_and_uploads_neither_that_nor_a_study(tiny, keys, uploads):
    sweep(**keys)
    trainer = sft(tiny, completions(8), save_strategy="epoch", push_to_hub=True, hub_token="made-up-token")
    trainer.train()
    trainer.save_model()
    assert [each.token for each in uploads] == ["made-up-token"] * 2
    for each in uploads:
        assert set(each.files) >= MODEL and not {"samples.jsonl", "sweep.json"} & set(each.files)
        assert not any(b"made-up-token" in content for content in each.files.values())
