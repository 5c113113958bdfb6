"""A sweep of held-out pairs says how far the chosen answers fell, whatever trained the model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.commands import TWO_RANKS, python, run, write_recipe
from tests.support.data import pairs, write_jsonl
from tests.support.models import save_trained_adapter
from tests.support.sweeps import QUESTIONS, result, sweep
from trl_coverage.data.prompts import held_out_prompts
from trl_coverage.errors import SetupError
from trl_coverage.studies.sweep.analyses.drift.analysis import DriftAnalysis
from trl_coverage.studies.sweep.analyses.drift.measuring import NO_DRIFT, drift_between

ROWS = pairs(20)


@pytest.fixture
def tuned(keys, helpers):
    own = {"model_name_or_path": save_trained_adapter(keys["model_name_or_path"], "tuned"), "max_new_tokens": 8}
    own |= {
        "eval_file": write_jsonl("pairs.jsonl", ROWS),
        "num_samples": 2,
        "temperatures": [1],
        "prompt_format": "text",
    }
    return keys | helpers | own


@torch.no_grad()
def read(model, tokenizer, side):
    """Each answer's log-probability and length, from a plain forward pass."""
    found = []
    for row in ROWS:
        prompt = tokenizer(row["prompt"])["input_ids"]
        answer = [*tokenizer(row[side], add_special_tokens=False)["input_ids"], tokenizer.eos_token_id][:8]
        steps = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        found.append([steps[range(len(answer)), answer].sum().item(), len(answer)])
    return np.array(found)


def test_the_figures_are_those_of_plain_forward_passes(keys, tuned):
    base, tokenizer = keys["model_name_or_path"], AutoTokenizer.from_pretrained("tuned")
    models = AutoModelForCausalLM.from_pretrained(base), AutoPeftModelForCausalLM.from_pretrained("tuned")
    found = sweep(**tuned)["drift"]
    scores = {side: [read(each.eval(), tokenizer, side) for each in models] for side in ("chosen", "rejected")}
    for side, (before, after) in scores.items():
        expected = (after - before)[:, 0].sum() / after[:, 1].sum()
        assert abs(expected) > 1e-3 and found[side]["value"] == pytest.approx(expected, abs=1e-5)
    for name, chosen, rejected in zip(("ranked_before", "ranked_after"), *scores.values(), strict=True):
        assert found[name] == pytest.approx(np.mean(np.divide(*chosen.T) > np.divide(*rejected.T)))
    assert found["num_pairs"] == len(ROWS)
    unpaired = sweep(**tuned | {"eval_file": write_jsonl("other.jsonl", QUESTIONS)})
    assert unpaired["drift"] is None and NO_DRIFT not in unpaired["notes"]


def test_with_no_baseline_or_one_with_other_token_ids_it_says_so_and_blends_nothing(keys, tuned):
    path = Path(shutil.copytree(keys["model_name_or_path"], "renumbered"), "tokenizer.json")
    saved = json.loads(path.read_text())
    ids = saved["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    path.write_text(json.dumps(saved))
    for baseline in ("none", "renumbered"):
        found = sweep(**tuned, baseline_model=baseline)
        assert found["drift"] is None and NO_DRIFT in found["notes"]
    with pytest.raises(SetupError, match="numbers its tokens differently"):
        sweep(**tuned, baseline_model="renumbered", blends=[0.5])


def test_only_pairs_that_differ_in_their_last_turn_alone_are_read():
    def turns(*texts):
        return [{"role": "user" if "?" in each else "assistant", "content": each} for each in texts]

    rows = [
        {"chosen": turns("1?", "a", "2?", "yes"), "rejected": turns("1?", "a", "2?", "no")},
        {"prompt": turns("3?"), "chosen": turns("up"), "rejected": turns("down")},
        {"chosen": turns("4?", "a", "5?", "b"), "rejected": turns("4?", "c", "6?", "d")},
        {"prompt": turns("7?"), "chosen": turns("a", "8?", "b"), "rejected": turns("a", "8?", "c")},
    ]
    assert [each.pairs() for each in held_out_prompts(rows)] == [[("yes", "no")], [("up", "down")], [], []]


def test_two_ranks_and_a_search_measure_the_same(tuned):
    alone = sweep(**tuned | {"output_dir": "alone"})["drift"]
    python(
        "-m", *TWO_RANKS, "-m", "trl_coverage", "sweep", "--config", write_recipe("recipe.yaml", **tuned, blends=[0.5])
    )
    assert result()["drift"]["chosen"] == pytest.approx(alone["chosen"], abs=1e-5)


@pytest.mark.parametrize("prompts", [1, 4])
def test_with_equal_lengths_the_interval_is_student_s(prompts):
    changes = np.array([-4.0, -1.0, -3.0, -6.0])
    before = np.tile([-9.0, 5.0], (4, 2, 1))
    after = before.copy()
    after[:, 0, 0] += changes
    found = drift_between(*(each.reshape(prompts, -1, 2).tolist() for each in (before, after)), most_tokens=5)
    assert (found.chosen.low, found.chosen.high) == pytest.approx(
        stats.ttest_1samp(changes / 5, 0).confidence_interval()
    )
    assert (found.chosen.value, found.rejected.value) == (pytest.approx(-0.7), 0)
    assert DriftAnalysis().section(found).headline.startswith("The chosen answers fell.")


@pytest.mark.parametrize(("threshold", "has_fallen"), [(-9, False), (9, True)])
def test_a_fallen_model_is_not_called_ready_to_serve(tuned, monkeypatch, capsys, threshold, has_fallen):
    monkeypatch.setattr("trl_coverage.studies.sweep.analyses.drift.result.DRIFT_THRESHOLD", threshold)
    run("sweep", **tuned, verifier="tests.studies.sweep.analyses.test_drift.anything")
    printed = capsys.readouterr().out
    assert "chosen answers" in Path("out/report.html").read_text() and "trl-coverage export" in printed
    said = ["The chosen answers fell" in printed, "Cal-DPO" in printed, "ready to serve" not in printed]
    assert said == [has_fallen] * 3


def anything(completions, **_):
    return [True] * len(completions)
