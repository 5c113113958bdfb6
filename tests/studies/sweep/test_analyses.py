"""The budget and incoherence studies, through `trl-coverage sweep`."""

import json
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

from tests.support.commands import run
from tests.support.data import write_jsonl
from tests.support.sampling import TOKENIZER, next_logits
from tests.support.sweeps import QUESTIONS, fails, lines, result, stored, sweep
from tests.support.wandb_file import offline_runs
from trl_coverage.cli.main import main
from trl_coverage.sampling.reshape import PER_RESPONSE
from trl_coverage.studies.sweep.analyses.budget import analysis

ALONE = [{"prompt": row["prompt"]} for row in QUESTIONS]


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


def test_prompts_alone_get_the_incoherence_study_and_no_recommendation(keys, capsys):
    run("sweep", **keys | {"eval_file": write_jsonl("alone.jsonl", ALONE), "max_new_tokens": 5})
    samples, found = lines("out/samples.jsonl")[1:], result()["incoherence"]
    hot = [each["statistics"] for each in samples if each["temperature"] == 1]
    assert found["points"][1]["figures"]["leakage"]["value"] == pytest.approx(
        1 - np.mean([each["retained_mass_90_mean"] for each in hot])
    )
    assert found["worst"][0]["width_90_pre_p10"] == max(each["statistics"]["width_90_pre_p10"] for each in samples)
    assert "nothing measures precision" in capsys.readouterr().out and not Path("out/generation_config.json").exists()
    sweep(**keys | {"output_dir": "scored"})
    assert (
        main(["report", "out", "scored", "--output_dir", "both"]) == 0 and Path("both/run1_incoherence.png").is_file()
    )


def with_widths(widths, **more):
    return [
        {"prompt": f"{p}?", "temperature": t, "text": f"<b>{t}</b>\x1b", **more}
        | {"statistics": dict.fromkeys(PER_RESPONSE, 0.5) | {"width_90_pre_p10": width}}
        for t, each in widths.items()
        for p, width in enumerate(each)
    ]


@pytest.mark.parametrize(
    ("widths", "onset"),
    [
        ({0.3: [2] * 12, 0.8: [8] * 12, 1.2: [9] * 3 + [2] * 9, 1.5: [500] * 12}, 1.2),
        ({0.3: [2] * 12, 0.8: [9] * 12, 1.2: [9] * 2 + [2] * 10, 1.5: [500] * 12}, 1.5),
        ({0.3: [2] * 12, 1.5: [3] * 12}, None),
        ({0.3: [1] * 8 + [6] * 4, 1.5: [1] * 8 + [6] * 4}, None),
        ({0.3: [2] * 5, 1.5: [500] * 5}, None),
        ({0.3: [2], 1.5: [500]}, None),
        ({1.5: [500] * 12}, None),
    ],
)
def test_the_rule_that_names_a_temperature(widths, onset, capsys):
    run("sweep", samples_file=write_jsonl("samples.jsonl", with_widths(widths)), output_dir="out")
    assert result()["incoherence"]["falls_apart_at"] == onset
    assert "<b>" not in Path("out/report.html").read_text() and "\x1b" not in capsys.readouterr().out


def test_ratings_are_correlated_within_prompts(capsys):
    rows = with_widths({0.3: range(1, 9), 0.8: range(1, 9), 1.5: range(100, 108)})
    for row in rows:  # a prompt's level must not matter. Prompt 0 is unrated, and prompt 1 is rated all alike.
        p = int(row["prompt"][0])
        row["Stars"] = None if p == 0 else 1 if p == 1 else 10 * p - row["temperature"]
    run("sweep", samples_file=write_jsonl("rated.jsonl", rows), output_dir="out", rating_column="stars")
    ratings = result()["incoherence"]["ratings"]
    found = {name: estimate["value"] for name, estimate in ratings["spearman"].items()}
    assert ratings["spearman"]["temperature"]["high"] > -0.5, "six prompts that agree are no certainty"
    assert ratings["num_prompts"] == 6 and "1 prompts have no two different ratings" in capsys.readouterr().out
    assert [found["width_90_pre_p10"], found["temperature"], found["gzip_ratio"]] == pytest.approx(
        [-(3**0.5) / 2, -1, 0]
    )
    rows[5]["Stars"] = "good"
    assert "line 6: a rating must be a number" in fails(
        capsys, samples_file=write_jsonl("rated.jsonl", rows), rating_column="stars"
    )


def test_texts_made_elsewhere_are_read_by_the_model_once(keys):
    drawn = sweep(**keys | {"eval_file": write_jsonl("alone.jsonl", ALONE[:6]), "max_new_tokens": 5})
    rows = [
        {key: each[key] for key in ("prompt", "temperature", "text", "token_ids")}
        for each in lines("out/samples.jsonl")[1:]
    ]
    rows = [row | {"rating": len(row["text"]) + row["temperature"]} for row in rows]
    forced = sweep(
        samples_file=write_jsonl("texts.jsonl", rows),
        model_name_or_path=keys["model_name_or_path"],
        output_dir="forced",
    )
    for got, expected in zip(forced["incoherence"]["points"], drawn["incoherence"]["points"], strict=True):
        assert got["means"] == pytest.approx(expected["means"], rel=1e-3, abs=1e-5)
    assert forced["incoherence"]["ratings"]["num_prompts"] == 6
    assert sweep(samples_file="forced/features.jsonl", output_dir="again")["incoherence"] == forced["incoherence"]
