"""What analyses ask of the sampler, and where their results go."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from transformers import AutoModelForCausalLM

from tests.support.commands import run
from tests.support.data import write_jsonl
from tests.support.sampling import TOKENIZER, next_logits
from tests.support.sweeps import QUESTIONS, fails, lines, result, stored, sweep
from tests.support.wandb_file import offline_runs
from trl_coverage.core.records import Record
from trl_coverage.data.prompts import prompt_key
from trl_coverage.report.types import Section, Table
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.studies.sweep.analyses import ANALYSES
from trl_coverage.studies.sweep.analyses.budget import analysis
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.types import Analysis


class Entropies(Record):
    means: list[float]


class EntropyAnalysis(Analysis[Entropies]):
    key, kind = "entropies", Entropies

    def needs(self, config, scorer):
        return Statistics(entropy=True)

    def analyse(self, sweep):
        sweep.notes.append("Entropies are in nats.")
        drawn = ([s for p in sweep.prompts for s in sweep.samples.of(p, t)] for t in sweep.samples.temperatures)
        return Entropies(means=[np.mean([s.statistics["turn_entropy"] for s in own]) for own in drawn])

    def section(self, result):
        return Section("entropy", tables=[Table("Mean entropy", ["nats"], [[f"{x:.3f}"] for x in result.means])])


def first_token_entropies(keys, prompts):
    model = AutoModelForCausalLM.from_pretrained(keys["model_name_or_path"])
    logits = np.stack([next_logits(model, TOKENIZER(each)["input_ids"]) for each in prompts])
    return [stats.entropy(special.softmax(logits / t, axis=1), axis=1).mean() for t in keys["temperatures"]]


def test_an_analysis_that_a_sweep_is_handed_gets_its_statistics_and_reaches_the_json(keys):
    found = run_sweep(SweepConfig(**keys, prompt_format="text", variety=False), analyses=[EntropyAnalysis()])
    expected = first_token_entropies(keys, [row["prompt"] for row in QUESTIONS])
    assert found["entropies"] == result()["entropies"] == {"means": pytest.approx(expected, rel=1e-4)}
    assert result()["notes"] == ["Entropies are in nats."] and "points" not in result()


def test_an_analysis_cannot_replace_another_s_field(keys):
    (clashing := EntropyAnalysis()).key = "budget"
    with pytest.raises(ValueError, match="would replace budget"):
        run_sweep(SweepConfig(**keys), analyses=[*ANALYSES, clashing])


def test_a_registered_analysis_reaches_the_terminal_and_the_page(keys, capsys):
    ANALYSES.append(EntropyAnalysis())
    try:
        run("sweep", **keys, prompt_format="text")
    finally:
        ANALYSES.pop()
    figures = [f"{each:.3f}" for each in first_token_entropies(keys, [row["prompt"] for row in QUESTIONS])]
    for shown in (capsys.readouterr().out, Path("out/report.html").read_text()):
        assert all(text in shown for text in ("Mean entropy", *figures, "Entropies are in nats.", "Mixing temp"))


def test_turn_is_measured_only_on_request_and_on_the_selection_split(keys):
    keys |= {"temperatures": [0.5, 1, 2], "prompt_format": "text"}
    assert "`turn: true`" in sweep(**keys)["by_budget"]["turn"]["unavailable"]
    assert not any("statistics" in each for each in lines("out/samples.jsonl"))
    found = sweep(**keys, turn=True)
    selection = [row["prompt"] for row in QUESTIONS if prompt_key(row["prompt"]) not in found["units"]["ids"]]
    assert found["by_budget"]["turn"]["entropies"] == pytest.approx(first_token_entropies(keys, selection), rel=1e-4)


def test_both_studies_reach_the_terminal_the_page_the_json_and_wandb(keys, capsys, wandb_folder):
    options = {"temperatures": [0, 0.5, 1, 2], "num_samples": 8, "reshape": True, "turn": True, "report_to": "wandb"}
    run("sweep", **keys | options)
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text()
    logged = {key.removesuffix(".path") for row in offline_runs(wandb_folder)[0].history for key in row}
    for title in (
        "Best temperature for k samples",
        "Mixing temperatures",
        "Beside TURN",
        "Leakage and width",
        "The worst samples",
    ):
        assert title in printed and title in page and any(title in key for key in logged)
    assert {"budget", "incoherence"} <= logged and page.count("<img") >= 4
    (only,) = json.loads(Path("out/results.json").read_text())["runs"]
    by_budget = only["sweep"]["by_budget"]
    for at, point in enumerate(only["sweep"]["points"]):
        for k in (1, 4, 8):
            own = {key: values[at][k - 1] for key, values in by_budget["pass_at_k"].items()}
            assert own == pytest.approx(point["figures"][f"pass_at_{k}"])
    assert [point["temperature"] for point in only["incoherence"]["points"]] == [0.5, 1, 2]
    assert "logits" not in Path("out/samples.jsonl").read_text()


@pytest.mark.parametrize("prompts", [24, 3])
def test_score_slopes_estimate_the_true_slope(keys, monkeypatch, prompts):
    seen = []
    monkeypatch.setattr(
        analysis, "study_budgets", lambda *args, real=analysis.study_budgets: seen.extend(args) or real(*args)
    )
    samples = 300 if prompts == 24 else 250
    sweep(
        **keys | {"num_samples": samples, "num_prompts": prompts, "slopes": "score", "batch_size": 2000},
        prompt_format="text",
    )
    model, asked = (
        AutoModelForCausalLM.from_pretrained(keys["model_name_or_path"]),
        {each["prompt"] for each in lines("out/samples.jsonl")[1:]},
    )
    logits = np.stack([next_logits(model, TOKENIZER(each)["input_ids"]) for each in asked])

    def chance(t):
        return (
            (np.exp(logits / t) / np.exp(logits / t).sum(axis=1, keepdims=True))[:, TOKENIZER("abcdefgh")["input_ids"]]
            .sum(axis=1)
            .mean()
        )

    products = np.concatenate([(each.accepted * each.scores)[:, :, 0].ravel() for each in seen[:2]])
    assert products.mean() == pytest.approx(
        (chance(0.501) - chance(0.499)) / 0.002, abs=3 * products.std() / len(products) ** 0.5
    )
    assert result()["by_budget"]["conditions"]["slopes_from"] == "score"
    assert bool(result()["by_budget"]["conditions"]["response"]) == (prompts == 24)


def test_asking_for_more_statistics_redraws_the_same_samples_and_counts_them_once(keys, capsys):
    first, before = sweep(**keys), stored()
    assert sweep(**keys, reshape=True)["points"] == first["points"]
    assert stored() == sorted(2 * before)
    sweep(**keys, reshape=True)
    assert "drawing 0" in capsys.readouterr().out
    again = sweep(samples_file="out/samples.jsonl", eval_file=keys["eval_file"], output_dir="again")
    assert again["points"] == first["points"] and again["incoherence"] == result()["incoherence"]


def test_a_verifier_that_accepts_nothing_gets_no_temperature(keys, capsys):
    run("sweep", **keys | {"eval_file": write_jsonl("no.jsonl", [row | {"answers": ["never"]} for row in QUESTIONS])})
    assert result()["recommended_temperature"] is None and result()["by_budget"] is None
    assert "No sample was accepted" in capsys.readouterr().out and not Path("out/generation_config.json").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"budgets": [2, 64]}, "pass@64 cannot be estimated from 4 samples"),
        ({"budgets": [2], "temperatures": [1]}, "needs two or more"),
        ({"budgets": [0]}, "each at least 1"),
        ({"budgets": [2], "scoring": "answers"}, "needs a `verifier`"),
        ({"slopes": "score", "top_p": 0.9}, "untruncated"),
        ({"slopes": "score", "min_p": 0.1}, "untruncated"),
        ({"turn": True, "scoring": "answers"}, "needs a `verifier`"),
        ({"reshape": True, "temperatures": [0]}, "above 0"),
        ({"reshape": False, "reshape_top_k": 100}, "needs `reshape: true`"),
        ({"rating_column": "stars"}, "needs a `samples_file`"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_sampling(keys, capsys, more, message):
    assert message in fails(capsys, **keys | more) and not stored()


def test_a_samples_file_says_what_it_cannot_give(capsys):
    rows = [
        {"prompt": f"{p}", "temperature": t, "text": "", "correct": (p + n) % 3 == 0}
        for p in range(24)
        for t in (0.5, 1, 1.5)
        for n in range(4)
    ]
    file = {"samples_file": write_jsonl("graded.jsonl", rows), "output_dir": "out"}
    assert "logits" in sweep(**file, turn=True)["by_budget"]["turn"]["unavailable"]
    assert "pass@5 cannot be estimated from 4" in fails(capsys, **file, budgets=[5])
    assert "is unavailable" in fails(capsys, **file, slopes="score")
    assert "Set `model_name_or_path`" in fails(capsys, **file, reshape=True)
