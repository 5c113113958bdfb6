"""Sweeps that go beyond the temperature, on a run whose collapse is known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.collapsed import JUNK, LETTERS, cure_keys, save_constant_model, save_run
from tests.support.commands import TWO_RANKS, python, refusal, run, write_recipe
from tests.support.data import write_jsonl
from tests.support.sweeps import lines, result, sweep
from trl_coverage.errors import SetupError
from trl_coverage.sampling.local.lane_reader import LaneReader
from trl_coverage.sampling.local.pool_reader import PoolReader
from trl_coverage.sampling.local.rows import TokenPicker
from trl_coverage.sampling.local.sampler import LocalSampler

PLAIN = {"top_p": None, "top_k": None, "min_p": None, "blend": 1, "checkpoint": None}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 200)


def samples_in(folder="out"):
    return sum(len(lines(path)) - 1 for path in Path(folder).rglob("samples*.jsonl"))


def chances(settings, leads):
    """Of each letter, worked out by hand."""
    lead = settings["blend"] * leads[settings["checkpoint"] and Path(settings["checkpoint"]).name]
    weights = np.exp(np.array([lead, *[0] * 7, *[JUNK] * 38]) / settings["temperature"])
    weights *= weights >= (settings["min_p"] or 0) * weights.max()
    weights *= np.cumsum(weights) - weights < (settings["top_p"] or 2) * weights.sum()
    return weights[:8] / weights.sum()


def test_a_search_cures_for_three_sweeps_and_says_what_each_lever_adds(capsys):
    save_run()
    run("sweep", "--search", "true", **cure_keys(variety=False))
    found, printed = result(), capsys.readouterr().out
    search, settings = found["search"], found["recommended_settings"]
    assert (Path(settings["checkpoint"]).name, settings["blend"]) == ("checkpoint-1", 0.5)
    assert search["num_settings"] == 2 * 3 * 5 * 7 and len(found["points"]) == 7 and found["recommended_temperature"]
    assert 2 < samples_in() / (7 * 40 * 8) == pytest.approx(search["cost"]) and search["cost"] <= 3

    for trial in (search["winner"], search["best_temperature"], *(each["alone"] for each in search["levers"])):
        own, recall = chances(trial["settings"], {None: 8, "checkpoint-1": 4}), trial["figures"]["recall"]
        assert recall["value"] == pytest.approx(np.mean(1 - (1 - own) ** 8), abs=0.1)
    assert {each["name"]: each["alone"]["change"]["recall"]["low"] > 0 for each in search["levers"]} == {
        "decoder": False,
        "checkpoint": True,
        "blend": True,
    }
    assert search["winner"]["change"]["recall"]["low"] > 0.2 and search["stratified"]["change"]["recall"]["low"] > 0
    assert (
        "stratified" not in settings
        and "Use checkpoint-1, blend 0.5" in printed
        and "trl-coverage export out" in printed
    )
    assert json.loads(Path("out/generation_config.json").read_text())["temperature"] == settings["temperature"]


def test_the_matched_gain_is_read_at_the_best_temperatures_precision():
    save_run()
    search = sweep(**cure_keys(blends=[0.25], temperatures=[0.5, 1, 1.5]))["search"]
    level, plain = (search["best_temperature"]["figures"][name]["value"] for name in ("precision", "recall"))
    precision, recall = (
        [each["figures"][name]["value"] for each in search["grid"][3:]] for name in ("precision", "recall")
    )
    assert search["winner"]["figures"]["precision"]["value"] < level
    assert search["matched"]["value"] == pytest.approx(np.interp(level, precision[::-1], recall[::-1]) - plain)


def test_a_killed_search_resumes_to_the_same_result_and_a_finished_one_draws_nothing(monkeypatch):
    save_run()
    keys, advance, calls = cure_keys(search=True, temperatures=[0.7, 1, 1.4]), TokenPicker.advance, iter(range(25))
    whole = sweep(**keys | {"output_dir": "whole/out"})

    def dying(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        advance(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TokenPicker, "advance", dying)
        sweep(**keys, batch_size=64)
    assert 3 * 40 * 8 < samples_in() < samples_in("whole/out") <= 3 * 3 * 40 * 8
    assert sweep(**keys) == whole and samples_in() == samples_in("whole/out")
    monkeypatch.delattr(LocalSampler, "draw")
    assert sweep(**keys) == whole and not Path("out/earlier").exists()


def test_the_test_split_chooses_nothing():
    save_run()
    keys = cure_keys(search=True)
    first = sweep(**keys)
    tested = {line["prompt"] for line in lines("out/samples.jsonl")[1:] if line["prompt_id"] in first["units"]["ids"]}
    only_a = {"clusters": [{"count": 1, "answers": ["a"]}]}
    write_jsonl(
        "held_out.jsonl", [row | (only_a if row["prompt"] in tested else {}) for row in lines("held_out.jsonl")]
    )
    second = sweep(**keys)
    assert second["recommended_settings"] == first["recommended_settings"]
    assert second["search"]["winner"]["change"]["recall"]["value"] <= 0


def test_with_nothing_to_gain_it_says_so(capsys):
    save_run(lead=1e-3, checkpoints=[5e-4])
    run("sweep", **cure_keys(search=True, variety=False, temperatures=[0.3, 0.4, 0.5]))
    found = result()
    assert found["recommended_settings"] == PLAIN | {"temperature": found["recommended_temperature"]}
    assert "No decoder, checkpoint or blend that can be recommended gains" in capsys.readouterr().out


def test_a_blend_that_gives_up_the_runs_gain_is_shown_and_not_recommended():
    save_run(lead=2.0, checkpoints=[])
    keys = cure_keys(blends=[0.1, 0.9], temperatures=[0.3], first=7)
    search = sweep(**keys)["search"]

    def nll(lead):
        return np.log(np.exp(lead) + 7 + 38 * np.exp(JUNK)) - lead / 2  # half of people's answers are the first letter

    kept, losses = search["kept_gain"], {row["blend"]: row for row in search["kept_gain"]["models"]}
    assert [kept["start"], losses[1]["loss"]] == pytest.approx([nll(0), nll(2)], abs=0.1)
    assert kept["most"] == pytest.approx(0.9 * losses[1]["loss"] + 0.1 * kept["start"])
    assert [losses[each]["keeps_gain"] for each in (0.1, 0.9)] == [False, True]
    assert search["winner"] is None and search["not_recommended"]["settings"]["blend"] == 0.1
    assert sweep(**keys, min_precision=0.9)["recommended_settings"]["blend"] == 0.1


def test_pairs_are_judged_by_how_the_model_ranks_them():
    save_run(lead=8.0, checkpoints=[-1.0])
    pairs = [{"prompt": f"{n}?", "chosen": "a", "rejected": "b", "answers": list("bcd")} for n in range(40)]
    keys = cure_keys(checkpoints="all", blends=[0.3], temperatures=[1]) | {
        "eval_file": write_jsonl("pairs.jsonl", pairs)
    }
    found = sweep(**keys)
    assert found["search"]["kept_gain"]["kind"] == "ranking"
    assert [row["loss"] for row in found["search"]["kept_gain"]["models"]] == [0, 0, 1, 1]
    assert found["recommended_settings"] == PLAIN | {"temperature": 1, "blend": 0.3}


def test_with_only_a_verifier_a_blend_needs_a_floor_and_must_meet_it():
    save_run()
    rows = [{"prompt": f"{n}?", "answers": ["a" if n % 2 else LETTERS[n % 8 + 1]]} for n in range(80)]
    keys = cure_keys(blends=[0.05, 0.25], temperatures=[0.8], num_samples=16) | {
        "eval_file": write_jsonl("q.jsonl", rows)
    }
    unfloored = sweep(**keys)
    assert unfloored["recommended_settings"]["blend"] == 1 and unfloored["search"]["not_recommended"]
    assert sweep(**keys, min_precision=0.25)["recommended_settings"]["blend"] == 0.25


def test_samples_without_a_verdict_do_not_help_a_blend_to_the_floor():
    save_run()
    Path("judge.py").write_text(
        "def judge(completions, prompts, **_):\n"
        "    right = 'a' if int(prompts[0][:-2]) % 4 else 'cdefgh'\n"
        "    return [None if each == 'b' else float(each in right) for each in completions]\n"
    )
    found = sweep(
        **cure_keys(prompts=80, blends=[0.4], temperatures=[1], verifier="judge.py:judge", min_precision=0.64)
    )
    assert found["recommended_settings"]["blend"] == 1
    assert found["search"]["grid"][1]["num_prompts"] < found["search"]["grid"][0]["num_prompts"]


def test_a_neutral_cut_leaves_the_decoders_open_and_the_first_checkpoint_is_always_tried():
    save_run(checkpoints=[1, 2, 3, 4, 5, 6])
    search = sweep(**cure_keys(search=True, top_p=1.0, blends=[1], temperatures=[1]))["search"]
    assert search["num_settings"] == 4 * 5
    assert [str(each["checkpoint"])[-1] for each in search["kept_gain"]["models"][1:]] == ["1", "3", "5"]


def test_a_lever_may_reach_a_floor_that_no_temperature_does():
    save_run(lead=0.5)
    found = sweep(**cure_keys(min_p=[0.01, 0.3], temperatures=[1, 1.5], min_precision=0.99))
    assert found["recommended_temperature"] is None and found["recommended_settings"]["min_p"] == 0.3
    assert found["search"]["winner"]["figures"]["precision"]["value"] == 1 and "min_p=0.3" in found["vllm"]


def test_prompts_alone_are_searched_by_variety(helpers):
    save_run(checkpoints=[])
    rows = [{"prompt": f"Name one letter of the alphabet, for card {n}. Letter: "} for n in range(20)]
    keys = cure_keys(search=True, blends=[0.25], top_k=8, temperatures=[1], reshape=False, **helpers)
    found = sweep(**keys | {"eval_file": write_jsonl("alone.jsonl", rows), "baseline_model": "none"})
    assert found["search"]["by_variety"] and found["search"]["winner"] is None
    assert found["search"]["levers"][0]["alone"]["figures"].keys() == {"distinct", "sound", "cut_off", "empty"}


def test_few_prompts_are_searched_in_blocks():
    save_run()
    found = sweep(**cure_keys(prompts=3, search=True))
    assert found["unit"] == "block" and found["search"]["winner"]["change"]["recall"]["low"] > 0.1
    assert samples_in() <= 3 * 7 * 3 * 8 * 10


def test_lists_of_cuts_share_each_prompts_pass_and_never_mix_min_p(monkeypatch):
    save_run(lead=1.0)
    read = []
    for reader in (LaneReader, PoolReader):
        monkeypatch.setattr(reader, "read", lambda self, some, own=reader.read: read.extend(some) or own(self, some))
    run(
        "sweep",
        *["--top_k", "3", "5", "--top_p", "none", "0.5", "--min_p", "0.1", "0.5"],
        **cure_keys(temperatures=[1], variety=False),
    )
    grid = result()["search"]["grid"]
    cuts = [tuple(each["settings"][name] for name in ("top_k", "top_p", "min_p")) for each in grid]
    assert set(cuts) == {(k, p, None) for k in (None, 3, 5) for p in (None, 0.5)} | {
        (None, None, 0.1),
        (None, None, 0.5),
    }
    assert len(read) == 2 * 40 and grid[cuts.index((None, None, 0.5))]["figures"]["recall"]["value"] == 1 / 8


@pytest.mark.parametrize("value", ["0.5", ["0.5"]])
def test_one_value_is_still_the_cut_of_the_whole_sweep(value):
    save_run()
    run("sweep", **cure_keys(temperatures=[1], variety=False, top_p=value))
    assert result()["search"] is None and result()["recommended_settings"] == PLAIN | {"temperature": 1, "top_p": 0.5}


def test_earlier_samples_are_reused_whichever_cut_they_had():
    save_run()
    keys = cure_keys(temperatures=[1, 1.5])
    before = sweep(**keys, top_p=0.99)["points"]
    grid = sweep(**keys, top_p=[0.99, 0.5])["search"]["grid"]
    assert samples_in() == 3 * 2 * 40 * 8
    assert [each["figures"]["recall"] for each in grid[2:4]] == [each["figures"]["recall"] for each in before]
    sweep(**keys, overwrite_output_dir=True)
    assert samples_in() == 2 * 40 * 8


def test_a_store_read_as_a_file_keeps_its_models_apart():
    save_run()
    keys = cure_keys(temperatures=[1], blends=[0.25])
    swept, again = sweep(**keys), {"eval_file": keys["eval_file"], "overwrite_output_dir": True, "output_dir": "again"}
    assert sweep(samples_file="out", **again)["points"] == swept["points"]
    blended = sweep(samples_file="out/settings/*/samples.jsonl", **again)["points"][0]
    assert blended["figures"]["recall"] == swept["search"]["grid"][1]["figures"]["recall"]
    with pytest.raises(SetupError, match="another `model`"):
        sweep(samples_file=["out/samples.jsonl", "out/settings/*/samples.jsonl"], **again)


def test_two_ranks_find_what_one_does():
    save_run()
    keys = cure_keys(search=True, temperatures=[0.7, 1, 1.4], batch_size=16)
    alone, recipe = sweep(**keys | {"output_dir": "alone/out"}), write_recipe("recipe.yaml", **keys, variety=False)
    python("-m", *TWO_RANKS, "-m", "trl_coverage", "sweep", "--config", recipe)
    assert any(Path("out/settings").glob("*/samples.rank1.jsonl"))
    assert [result()["search"][name] == alone["search"][name] for name in ("winner", "levers")] == [True, True]


def test_a_search_does_without_what_the_run_lacks():
    save_constant_model("run", 1.0)
    found = sweep(**cure_keys(search=True, temperatures=[1]))
    assert found["search"]["num_settings"] == 5
    assert all(words in " ".join(found["notes"]) for words in ("No blends were tried", "no earlier checkpoint"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"blends": [0, 0.5]}, "`blends` must each be above 0"),
        ({"blends": [0.5], "model_name_or_path": "bare"}, "Name it with `baseline_model`"),
        ({"checkpoints": [7]}, "are: checkpoint-1, checkpoint-2"),
        ({"top_p": [0.5, 2]}, "`top_p` must be in"),
        ({"top_k": [3, "many"]}, "`top_k` must be a whole number or a list"),
        ({"search": True, "top_p": 0.9, "min_p": 0.1}, "never combines `min_p`"),
        ({"top_k": [*range(1, 500)]}, "the limit is 3,000"),
        ({"blends": [0.5], "server_url": "http://127.0.0.1:1"}, "`blends` needs the weights"),
        ({"search": True, "samples_file": "held_out.jsonl"}, "`search` has no effect"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_searched_is_refused_before_any_sample(capsys, keys, message):
    shutil.copytree(save_run(), "bare", ignore=shutil.ignore_patterns("start_model.json"))
    assert message in refusal(capsys, "sweep", **cure_keys(variety=False, **keys))
    assert not Path("out").exists()
