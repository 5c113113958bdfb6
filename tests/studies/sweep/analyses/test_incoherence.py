"""Where a model's text starts to fall apart, through `trl-coverage sweep`."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.commands import run
from tests.support.data import write_jsonl
from tests.support.sweeps import QUESTIONS, fails, lines, result, sweep
from trl_coverage.cli.main import main
from trl_coverage.sampling.reshape import PER_RESPONSE
from trl_coverage.studies.sweep.analyses.incoherence.ratings import spearman

ALONE = [{"prompt": row["prompt"]} for row in QUESTIONS]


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
def test_the_rule_that_names_a_temperature(widths, onset):
    found = sweep(samples_file=write_jsonl("samples.jsonl", with_widths(widths)), output_dir="out")
    assert found["incoherence"]["falls_apart_at"] == onset


@pytest.mark.parametrize("prompts", [1, 12])
def test_the_worst_samples_are_shown_as_plain_text(prompts, capsys):
    rows = with_widths({0.3: [2] * prompts, 1.5: [500] * prompts})
    run("sweep", samples_file=write_jsonl("samples.jsonl", rows), output_dir="out")
    assert "&lt;b&gt;1.5" in Path("out/report.html").read_text()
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


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=2, max_size=9))
def test_spearman_with_ties_equals_scipys(rows):
    ratings, signal = np.array([*rows, (4, rows[0][1])]).T
    expected = stats.spearmanr(ratings, signal).statistic if np.ptp(signal) else 0
    assert spearman(ratings, signal[:, None]) == pytest.approx([expected], abs=1e-12)
