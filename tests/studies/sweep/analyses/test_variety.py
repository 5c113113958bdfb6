"""A sweep measures variety from prompts alone, and against the model that the run started from."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.answers import ANIMALS, OFF_TOPIC, as_rows
from tests.support.commands import TWO_RANKS, python, run, write_recipe
from tests.support.data import as_chat, completions, pairs, write_jsonl
from tests.support.models import lora, save_tiny_model, save_trained_adapter
from tests.support.sweeps import QUESTIONS, fails, lines, result, sweep, values
from tests.support.training import dpo, sft
from trl_coverage.cli.main import main
from trl_coverage.core.intervals import Estimate
from trl_coverage.core.start_model import start_of
from trl_coverage.errors import SetupError
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.analyses.variety.result import BaselineFigures
from trl_coverage.studies.sweep.analyses.variety.verdict import Setting, verdict
from trl_coverage.studies.sweep.types import SWEEP_FILE

OWNERS = ["child", "student", "farmer", "teacher", "doctor", "sailor", "baker", "grandmother"]
ASKED = [f"Which animal makes a good pet for a {each}?" for each in OWNERS]
PETS = [f"A {each} makes a good pet." for each in ANIMALS]
BY_TEMPERATURE = {
    0.5: [PETS[0], PETS[0], "A dog is a good pet.", PETS[0]],
    1.0: [PETS[0], PETS[0], PETS[1], PETS[2]],
    2.0: [PETS[3], "", OFF_TOPIC[0], "pet pet pet pet"],
}
ROWS = [row for t, own in BY_TEMPERATURE.items() for row in as_rows(dict.fromkeys(ASKED, own), t)]


def test_prompts_alone_give_the_figures_the_advice_and_a_report_that_opens_with_the_verdict(helpers, capsys):
    rows = random.Random(0).sample(ROWS, len(ROWS))
    run("sweep", samples_file=write_jsonl("samples.jsonl", rows), output_dir="out", **helpers)
    assert (values("distinct"), values("sound")) == ([1, 3, 1], [1, 1, 0.25])
    cool, warm, hot = (point["figures"] for point in result()["points"])
    assert (cool["top_share"]["value"], warm["top_share"]["value"]) == (1, 0.5) and "top_share" not in hot
    assert 1 < warm["distinct"]["low"] < 3 < warm["distinct"]["high"] <= 4 and "recall" not in warm
    assert result()["recommended_temperature"] == 1 and result()["baseline"] is None
    said, printed, page = result()["variety"]["verdict"], capsys.readouterr().out, Path("out/report.html").read_text()
    assert said.startswith("At T = 1: 3.0 different answers in 4 [")
    assert printed.index(said) < printed.index("by temperature") and page.index(said) < page.index("<img")
    assert f"2 of: {PETS[0]}" in page

    shutil.copytree("out", "again")
    assert main(["report", "out", "again", "--output_dir", "both"]) == 0
    assert "Distinct at matched sound" in capsys.readouterr().out


def test_one_right_answer_said_every_time_no_longer_looks_perfect(helpers):
    right = {0.5: ["dog", "Dog.", "a dog", "dog"], 1.0: ["dog", "cat", "pony", "zxq"]}
    rows = [row | {"answers": ANIMALS} for t, own in right.items() for row in as_rows(dict.fromkeys(ASKED, own), t)]
    found = sweep(samples_file=write_jsonl("samples.jsonl", rows), output_dir="out", **helpers)
    assert (values("recall"), values("distinct")) == ([1, 1], [1, 3]) and values("sound") == values("precision")
    assert found["recommended_temperature"] == 0.5 and not found["by_variety"]


def test_with_one_reference_each_the_frontier_is_variety_and_the_floor_stays_on_precision(helpers):
    asked = [f"Which animal makes a good pet for {age} year olds?" for age in range(20, 32)]
    own = {0.5: [PETS[0]] * 4, 1.0: PETS[:4]}
    rows = [
        row | {"completion": PETS[0] if at == 0 else f"A dog makes a good pet for {at} reasons."}
        for t, texts in own.items()
        for at, prompt in enumerate(asked)
        for row in as_rows({prompt: texts}, t)
    ]
    keys = {"samples_file": write_jsonl("samples.jsonl", rows), "output_dir": "out", **helpers}
    found = sweep(**keys)
    assert found["by_variety"] and values("distinct") == [1, 4] and found["recommended_temperature"] == 1
    assert values("precision")[1] < 0.9 and sweep(**keys, min_precision=0.9)["recommended_temperature"] != 1
    frontier = FrontierAnalysis().result_in(SWEEP_FILE.read(Path("out")))
    assert frontier.min_precision == 0.9 and frontier.floor_on_axis == 0, "runs are matched on `sound`"


def test_a_machine_without_the_models_does_the_rest_unless_variety_is_asked_for(keys, capsys):
    found = sweep(**keys, variety=None)
    assert "are not measured" in str(found["notes"]) and "distinct" not in found["points"][0]["figures"]
    assert "cannot be loaded" in fails(capsys, **keys, variety=True)
    assert "has no effect" in fails(capsys, **keys, variety=False, baseline_model=keys["model_name_or_path"])


def test_the_start_is_the_sft_model_after_dpo_in_the_same_adapter(tiny):
    for name, trainer in [
        ("sft", lambda: sft(tiny, completions(4), peft_config=lora())),
        ("dpo", lambda: dpo("sft", pairs(4))),
    ]:
        (made := trainer()).train()
        made.save_model(name)
    assert start_of("sft", None).name == tiny and start_of("dpo", None).name == str(Path("sft").resolve())
    save_trained_adapter(tiny, "sft")
    with pytest.raises(SetupError, match="no longer holds the weights"):
        start_of("dpo", None)
    Path("dpo/start_model.json").unlink()
    assert start_of("dpo", None).name == "dpo/ref"
    Path("dpo/resolved_recipe.yaml").write_text("model_name_or_path: sft\n")
    assert start_of("dpo", None).name == "sft"
    assert start_of(save_trained_adapter(tiny, "adapter"), None).name == tiny and start_of(tiny, None) is None


@pytest.mark.parametrize("prompts", [24, 3])
def test_the_baseline_is_the_start_s_own_sweep_and_stays_out_of_the_points(keys, helpers, prompts, capsys):
    keys |= helpers | {"num_prompts": prompts, "prompt_format": "text"}
    base, tuned = keys["model_name_or_path"], save_trained_adapter(keys["model_name_or_path"], "tuned")
    run("sweep", **keys | {"model_name_or_path": tuned})
    found, alone = result(), sweep(**keys | {"output_dir": "alone"})
    assert (found["baseline"]["model"], found["baseline"]["temperature"], len(found["points"])) == (base, 1, 2)
    assert found["baseline"]["figures"] == alone["points"][1]["figures"] != found["points"][1]["figures"]
    change = values("distinct")[1] - values("distinct", "alone")[1]
    assert found["baseline"]["change"]["distinct"]["value"] == pytest.approx(change)
    lost = [each["after"]["distinct"] - each["before"]["distinct"] for each in found["variety"]["prompts"]]
    assert len(lost) == prompts and lost == sorted(lost) and np.ptp(lost) > 0
    assert found["variety"]["worst"][0]["prompt"] == found["variety"]["prompts"][0]["prompt"]
    assert " before, " in capsys.readouterr().out and "Before" in Path("out/report.html").read_text()
    assert sweep(**keys | {"model_name_or_path": tuned}, baseline_model="none")["baseline"] is None


def test_a_baseline_without_a_chat_template_gets_the_tuned_model_s(keys, helpers):
    keys |= helpers | {"eval_file": write_jsonl("chat.jsonl", [as_chat(row) for row in QUESTIONS])}
    found = sweep(**keys, baseline_model=save_tiny_model("bare", chat_template=None))
    (store,) = Path("out/baseline").glob("*/samples.jsonl")
    before, after = (
        {json.dumps(e["token_ids"]) + e["prompt_id"] for e in lines(path)[1:] if e["temperature"] == 1}
        for path in (store, "out/samples.jsonl")
    )
    assert before == after and found["baseline"]["change"]["distinct"]["value"] == 0  # the weights are the same


def test_two_ranks_share_the_baseline_s_samples(keys, helpers):
    keys |= helpers | {"model_name_or_path": save_trained_adapter(keys["model_name_or_path"], "tuned")}
    python("-m", *TWO_RANKS, "-m", "trl_coverage", "sweep", "--config", write_recipe("recipe.yaml", **keys))
    assert len([*Path("out/baseline").glob("*/samples*.jsonl")]) == 2
    assert result()["baseline"] == sweep(**keys | {"output_dir": "alone"})["baseline"]


def test_a_start_that_is_gone_is_noted(keys, helpers):
    shutil.copytree(keys["model_name_or_path"], "tuned")
    Path("tuned/resolved_recipe.yaml").write_text("model_name_or_path: ./gone\n")
    found = sweep(**keys | helpers | {"model_name_or_path": "tuned"})
    assert found["baseline"] is None and any("no baseline" in note for note in found["notes"])


def test_the_verdict_says_what_a_temperature_can_bring_back():
    def said(before, change):
        figures = {"distinct": Estimate(before, 0, 8), "sound": Estimate(0.5, 0, 1)}
        baseline = BaselineFigures(model="m", temperature=1, figures=figures, change={"distinct": Estimate(*change)})
        rows = [(1, 1.6, 1), (1.2, 2.3, 0.92), (1.5, 5, 0.6)]
        return verdict([Setting(t, Estimate(n, 1.4, 1.9), s, n, s) for t, n, s in rows], 0, 8, baseline)

    assert said(4.1, (-2.5, -3, -2)) == (
        "At T = 1: 4.1 different answers in 8 before, 1.6 after [1.4, 1.9]; no temperature brings it back above 2.3 "
        "while 90% stay sound."
    )
    assert "sound is T = 1.2, with 2.3" in said(2.2, (-0.6, -1, -0.1))
    assert "within noise" in said(1.8, (-0.2, -1, 0.3)) and "a gain" in said(0.5, (1.1, 0.5, 2))


def test_empty_samples_are_counted_and_noted(helpers):
    rows = as_rows(dict.fromkeys(ASKED, (PETS[0], PETS[1], " ", "")), 1.0)
    found = sweep(samples_file=write_jsonl("samples.jsonl", rows), output_dir="out", **helpers)
    assert values("empty") == [0.5] and any(note.startswith("50% of the recommended") for note in found["notes"])
