"""A store draws only what it lacks, and never mixes settings."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from tests.support.commands import TWO_RANKS, python, write_recipe
from tests.support.models import make_model
from tests.support.sweeps import QUESTIONS, fails, result, stored, sweep
from tests.support.training import Killed
from trl_coverage.sampling.local.rows import TokenPicker


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_users_file_with_the_stores_name_is_never_replaced(keys, capsys, ending):
    Path("out").mkdir()
    Path("out/samples.jsonl").write_text(mine := json.dumps(QUESTIONS[0]) + ending)
    assert "not a store of ours" in fails(capsys, **keys, overwrite_output_dir=True)
    assert Path("out/samples.jsonl").read_text() == mine


@pytest.mark.parametrize("torn", [5, 900])
def test_a_killed_sweep_resumes_to_the_same_result(keys, monkeypatch, capsys, torn):
    whole = sweep(**keys | {"output_dir": "whole", "batch_size": 50})
    advance, calls = TokenPicker.advance, iter(range(3))

    def dying(*arguments):
        if next(calls, None) is None:
            raise Killed
        return advance(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(TokenPicker, "advance", dying)
        sweep(**keys)
    path = Path("out/samples.jsonl")
    path.write_bytes(path.read_bytes()[:torn])
    assert sweep(**keys)["points"] == whole["points"] and stored() == stored("whole")
    assert ("0 of 192 samples are already" in capsys.readouterr().out.splitlines()[-1]) == (torn == 5)


def test_more_temperatures_samples_and_prompts_reuse_what_is_there(keys, capsys):
    sweep(**keys, num_prompts=20)
    before, more = Path("out/samples.jsonl").read_bytes(), {"temperatures": [0.5, 0.8, 1], "num_samples": 6}
    grown = sweep(**keys | more)
    assert "160 of 432 samples are already in out; drawing 272." in capsys.readouterr().out
    assert Path("out/samples.jsonl").read_bytes().startswith(before)
    assert grown["points"] == sweep(**keys | more | {"output_dir": "fresh"})["points"]


@pytest.mark.parametrize(
    "change",
    [{"max_new_tokens": 2}, {"stop": ["a"]}, {"seed": 1}, {"top_k": 5}, {"min_p": 0.1}, {"dtype": "bfloat16"}],
    ids=str,
)
def test_changed_settings_never_mix_with_old_samples(keys, capsys, change):
    sweep(**keys)
    before = stored()
    assert f"{next(iter(change))} was" in fails(capsys, **keys | change) and stored() == before
    sweep(**keys | change, overwrite_output_dir=True)
    assert len(stored()) == len(before)


def test_a_moved_model_is_the_same_and_a_retrained_one_is_not(keys, capsys):
    sweep(**keys)
    shutil.copytree(keys["model_name_or_path"], "moved")
    sweep(**keys | {"model_name_or_path": "moved"})
    assert "drawing 0" in capsys.readouterr().out
    make_model(seed=9).save_pretrained("moved")
    assert "model was" in fails(capsys, **keys | {"model_name_or_path": "moved"})


def test_a_store_of_format_one_is_read_and_a_newer_one_refused(keys, capsys):
    sweep(**keys)
    header, *rows = Path("out/samples.jsonl").read_text().splitlines()
    assert json.loads(header)["version"] == 1
    fields = {"prompt_id", "prompt", "temperature", "sample_index", "text", "token_ids", "logprob", "finish_reason"}
    assert json.loads(rows[0]).keys() == fields
    Path("out/samples.jsonl").write_text(header.replace('"version": 1', '"version": 2') + "\n")
    assert "Upgrade" in fails(capsys, **keys)


@pytest.mark.xdist_group("two_ranks")
def test_two_ranks_share_the_work_and_draw_the_same(keys):
    alone = sweep(**keys | {"output_dir": "alone"})
    python("-m", *TWO_RANKS, "-m", "trl_coverage", "sweep", "--config", write_recipe("recipe.yaml", **keys))
    assert [len(path.read_text().splitlines()) for path in Path("out").glob("samples*")] == [97, 97]
    assert stored() == stored("alone") and result()["points"] == alone["points"]
    sweep(**keys)  # one rank reads what two wrote
    assert stored() == stored("alone")


def test_memory_does_not_grow_with_the_number_of_samples(keys):
    def peak(count):
        tracemalloc.start()
        sweep(**keys | {"num_samples": count, "output_dir": f"out{count}", "batch_size": 64})
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    # One prompt's samples at one temperature are scored together. Holding them all would take 500 bytes each.
    assert (peak(100) - peak(10)) / (24 * 2 * 90) < 150
