"""Which temperature a sweep recommends, and when it recommends none."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.data import write_jsonl
from tests.support.sweeps import sweep
from trl_coverage.cli.main import main
from trl_coverage.studies.sweep.analyses.frontier.recommendation import Measured, recommend


def measured(*right):
    """From how many of each prompt's 8 samples are right, at each temperature."""
    counts = np.transpose(right)
    return Measured(counts / 8, 1.0 * (counts > 0), 8 * len(counts))


def advised(*right, floor=0, **options):
    return recommend(range(len(right)), measured(*right), measured(*right), floor, **options)


def gaining(prompts, right=2):
    return [1] * prompts + [0] * (10 - prompts) + [right] * 10


COOL = gaining(0, right=8)


@pytest.mark.parametrize("floor", [0, 0.1])
@pytest.mark.parametrize(("gained", "place"), [(0, 0), (1, 0), (3, 0), (6, 1)])
def test_precision_is_given_up_only_for_a_clear_gain(gained, place, floor):
    advice = advised(COOL, gaining(gained), floor=floor)
    assert advice.place == place
    assert ["within noise" in note for note in advice.notes] == [True] * (gained in (1, 3))


def test_a_gain_that_costs_little_is_taken_and_of_two_clear_gains_the_more_precise():
    assert advised(COOL, [1, *COOL[1:-3], 7, 7, 7]).place == 1
    assert advised(COOL, gaining(8, right=6), gaining(9)).place == 1
    assert advised(COOL, gaining(8, right=6), gaining(9), floor=0.45).place == 0


@pytest.mark.parametrize(
    ("right", "options", "reason"),
    [
        ([[0] * 20] * 2, {}, "No sample"),
        ([[0] * 20, [1] + [0] * 19], {}, "Under 3 samples"),
        ([[2] + [0] * 19], {}, "Under 3 samples"),
        ([[1] * 4 + [0] * 16, [0] * 15 + [1] * 5], {}, "cannot be told apart"),
        ([[1] * 12 + [0] * 8, [0] * 20], {"junk_can_hit": True}, "as it is for junk"),
    ],
)
def test_nothing_is_recommended_where_nothing_is_known(right, options, reason):
    advice = advised(*right, **options)
    assert advice.place is None and not advice.is_informed and reason in advice.notes[0]


def test_a_hard_task_or_a_tiny_one_still_gets_advice():
    assert advised([0] * 20, [1] * 12 + [0] * 8).place == 1
    assert recommend([1], *[Measured(np.ones((2, 1)), np.ones((2, 1)), samples=2)] * 2, 0).place == 0


def test_a_choice_with_nothing_to_show_on_test_is_withdrawn():
    assert recommend([1], measured(COOL), measured([0] * 20), 0).place is None


def test_noise_seldom_buys_junk_on_a_long_grid():
    rng, chances = np.random.default_rng(0), np.array([np.linspace(0.95, 0.3, 7)] * 30 + [[0.01] * 7] * 20)
    places = [advised(*rng.binomial(8, chances).T).place for _ in range(200)]
    assert np.mean(np.array(places) > 1) < 0.03


def test_a_lucky_sample_moves_neither_the_sweep_nor_its_budgets_nor_the_report():
    for lucky in range(4):
        rows = [
            {"prompt": f"Task {task}", "temperature": t, "text": str(n), "correct": n < right}
            for task in range(24)
            for t, right in [(0.7, 8 * (task >= 4)), (1.5, 4 if task >= 4 else task == lucky)]
            for n in range(8)
        ]
        found = sweep(samples_file=write_jsonl(f"{lucky}.jsonl", rows), output_dir=f"out{lucky}")
        assert {found["recommended_temperature"], *(each["temperature"] for each in found["by_budget"]["best"])} == {
            0.7
        }
        if found["selection"]["recall"][1] > found["selection"]["recall"][0]:
            tempted, precise = f"out{lucky}", found["selection"]["precision"][0]
    assert main(["report", tempted, "out0"]) == 0
    matched = json.loads(Path("runs/report/results.json").read_text())["matched_precision"]
    assert matched[0]["precision"] == pytest.approx(0.9 * precise)
