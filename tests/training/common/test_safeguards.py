"""What a run saves, and when it may resume."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
from trl import DPOConfig, SFTConfig

from tests.support.commands import history, run
from tests.support.data import completions, write_jsonl
from tests.support.safeguards import SAVING, TRAINERS, four_steps
from trl_coverage.cli.main import main
from trl_coverage.errors import SetupError


@pytest.fixture
def training(tiny):
    return four_steps(tiny)


@pytest.mark.parametrize("kind", TRAINERS)
def test_nothing_of_ours_is_pickled(tiny, kind):
    trainer = TRAINERS[kind](tiny, coverage_verifier=lambda **_: [], max_steps=1, **SAVING)
    trainer.train()
    trainer.save_model()
    archives = [zipfile.ZipFile(path) for path in Path("out").rglob("*.*") if zipfile.is_zipfile(path)]
    assert len(archives) == 5 and not any(b"coverage" in each.read(n) for each in archives for n in each.namelist())
    arguments = torch.load("out/training_args.bin", weights_only=False)
    assert type(arguments) in (SFTConfig, DPOConfig) and arguments.max_steps == 1
    state = json.loads(Path("out/checkpoint-1/trainer_state.json").read_text())
    assert state["stateful_callbacks"]["trl_coverage/settings"]["coverage_num_samples"] == 8


def test_resuming_a_finished_run_trains_no_further(training):
    run("sft", **training, lr_scheduler_type="constant")
    before = Path("out/model.safetensors").read_bytes()
    run("sft", **training, lr_scheduler_type="constant", resume_from_checkpoint=True)
    assert Path("out/model.safetensors").read_bytes() == before and max(history("out", "loss")) == 4


@pytest.mark.parametrize("change", [["--loss_type", "gem"], ["--learning_rate", "0.1"], ["--max_steps", "3"]])
def test_resuming_with_another_recipe_is_refused(training, capsys, change):
    run("sft", **training, resume_from_checkpoint=True)
    record = Path("out/resolved_recipe.yaml").read_text()
    assert (
        main(["sft", "--config", "recipe.yaml", *change]) == 2 and f"`{change[0][2:]}` was" in capsys.readouterr().err
    )
    assert Path("out/resolved_recipe.yaml").read_text() == record
    assert main(["sft", "--config", "recipe.yaml", "--max_steps", "5", "--logging_steps", "5"]) == 0


def test_resuming_with_an_edited_data_file_is_refused(training, capsys):
    run("sft", **training, resume_from_checkpoint=True)
    longer = ["sft", "--config", "recipe.yaml", "--max_steps", "5"]
    write_jsonl("rows.jsonl", completions(40)[1:])
    assert main(longer) == 2 and "rows.jsonl has changed" in capsys.readouterr().err
    write_jsonl("rows.jsonl", completions(40))
    assert main(longer) == 0


def test_resuming_never_replaces_later_work_unasked(training, capsys):
    run("sft", **training, save_steps=1)
    back = ["sft", "--config", "recipe.yaml", "--resume_from_checkpoint", "out/checkpoint-1", "--max_steps", "2"]
    assert main(back) == 2 and "a later checkpoint, checkpoint-4" in capsys.readouterr().err
    assert main([*back, "--overwrite_output_dir"]) == 0
    assert sorted(path.name for path in Path("out").glob("checkpoint-*")) == ["checkpoint-1", "checkpoint-2"]

    run("sft", **training | {"output_dir": "bare"}, save_strategy="no")
    assert main(["sft", "--config", "recipe.yaml", "--resume_from_checkpoint", "true"]) == 2


@pytest.mark.parametrize("setting", ["save_only_model", "sync_ref_model"])
def test_what_cannot_resume_exactly_is_refused(tiny, setting):
    TRAINERS["dpo"](tiny, max_steps=1, **SAVING, **{setting: True}).train()
    with pytest.raises(SetupError, match=setting):
        TRAINERS["dpo"](tiny, **SAVING, **{setting: True}).train(resume_from_checkpoint=True)
