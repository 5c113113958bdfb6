"""The best temperature by budget, on tasks whose true success chances are known."""

from itertools import product
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from trl_coverage.metrics import best_schedule, mixing_helps, turn_temperature, two_strata
from trl_coverage.studies.sweep.analyses.budget import condition_tests as conditions
from trl_coverage.studies.sweep.analyses.budget.conditions import check_conditions
from trl_coverage.studies.sweep.analyses.budget.result import ByBudget
from trl_coverage.studies.sweep.analyses.budget.schedules import schedule_pass
from trl_coverage.studies.sweep.analyses.budget.section import budget_section
from trl_coverage.studies.sweep.analyses.budget.study import Outcomes, study_budgets

RISING, FALLING = {"easy": (0.6, 0.4), "hard": (0.1, 0.2)}, {"easy": (0.45, 0.12), "hard": (0.2, 0.48)}
GRID = np.arange(11) / 10


def chances(easy, hard, grid=GRID):
    return np.array([easy[0] - easy[1] * grid, hard[0] + hard[1] * grid])


def simulate(kinds, tasks, n, rng):
    """Verdicts [tasks, T, n], of tasks drawn evenly from the `kinds` [kinds, T]."""
    return (
        rng.random((tasks, kinds.shape[1], n), dtype=np.float32) < kinds[rng.integers(len(kinds), size=tasks), :, None]
    )


def study(kinds, tasks, n, budgets, seed=0, grid=GRID, entropies=None):
    rng = np.random.default_rng(seed)
    halves = [Outcomes(simulate(kinds, tasks // 2, n, rng)[:, None], None, entropies, False) for _ in range(2)]
    return study_budgets(*halves, grid.tolist(), budgets).as_json()


@pytest.mark.parametrize(
    ("model", "phase", "expected"),
    [
        (RISING, "rises", [0, 0.1, 0.436621, 0.627983, 0.740441, 0.824786]),
        (FALLING, "falls", [1, 1, 0.972222, 0.727785, 0.563618, 0.430611]),
        ({"easy": (0.6, 0.4), "hard": (0.1, 0.4)}, "constant", [0.625] * 6),
    ],
)
def test_the_closed_form_gives_the_worked_values(model, phase, expected):
    found = [two_strata(k, **model) for k in (1, 2, 3, 5, 10, 100)]
    assert [each.temperature for each in found] == pytest.approx(expected, abs=1e-6)
    assert {each.phase for each in found} == {phase}


@given(st.integers(2, 30), st.floats(0.1, 0.9), st.floats(0.05, 0.5), st.floats(0.05, 0.5))
def test_the_closed_form_is_the_peak_of_a_dense_grid(k, share, falls, gains):
    model, grid = {"easy": (0.7, falls), "hard": (0.05, gains)}, np.linspace(0, 1, 2001)
    failing = [share, 1 - share] @ (1 - chances(**model, grid=grid)) ** k
    assert two_strata(k, **model, easy_share=share).temperature == pytest.approx(grid[failing.argmin()], abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_simulated_tasks_give_the_true_best_temperature_or_none(seed):
    found = study(chances(**RISING), 2000, 128, [3, 10, 100], seed)
    for k in (3, 10):
        best = found["best"][k - 1]
        assert abs(best["temperature"] - two_strata(k, **RISING).temperature) <= 0.1
        assert best["temperature"] in best["tied"] and 0 not in best["tied"]
    assert found["best"][99]["tied"] == GRID.tolist()
    # The strata cross at T = 5/6. Above it, the tasks that gain from heat are the easier ones.
    response = found["conditions"]["by_temperature"]["response"]
    assert response[:6] == ["holds"] * 6 and response[8] == "fails"
    assert "At k = 100 the temperatures from 0 to 1 cannot be told apart." in budget_section(ByBudget(**found)).findings


def test_a_collapse_at_the_hot_end_does_not_drag_the_choice_down():
    grid, truth = np.array([0.3, 0.5, 0.7, 0.85, 1, 1.2, 1.5]), np.array([[0.4, 0.45, 0.49, 0.52, 0.54, 0.55, 0.1]])
    chosen = [study(truth, 400, 2, [1], seed, grid)["best"][0]["temperature"] for seed in range(15)]
    assert np.median(chosen) >= 1


def test_a_schedule_takes_the_greedy_sample_once():
    (found,) = study(np.array([[1, 0.02], [1, 0.02], [0, 0.01]]), 600, 16, [16], grid=np.array([0, 1.2]))["schedules"]
    assert found["samples"] == [1, 15]


def test_every_k_equals_the_binomial_formula():
    accepted = simulate(np.array([[0.004, 0.02]]), 30, 300, np.random.default_rng(0))
    outcomes = Outcomes(accepted[:, None], None, None, False)
    values = study_budgets(outcomes, outcomes, [0.5, 1], [1]).pass_at_k.value
    for at, k in product(range(2), (1, 128, 129, 257, 300)):
        expected = np.mean([1 - comb(300 - c, k) / comb(300, k) for c in accepted[:, at].sum(axis=1).tolist()])
        assert values[at][k - 1] == pytest.approx(expected)


def test_intervals_cover_the_truth_about_95_percent_of_the_time():
    grid, budgets = np.array([0.2, 0.5, 0.8]), np.array([1, 3, 10])
    kinds, hits = chances(**RISING, grid=grid), []
    truth = 1 - ((1 - kinds[:, :, None]) ** budgets).mean(axis=0)
    for seed in range(100):
        found = study(kinds, 300, 12, [1], seed, grid)["pass_at_k"]
        low, high = (np.array(found[key])[:, budgets - 1] for key in ("low", "high"))
        hits.append((low <= truth) & (truth <= high))
    assert 0.92 <= np.mean(hits) <= 0.98


def test_the_response_is_unbiased_and_its_intervals_cover():
    """Every task has m = -1, so any trend across the bands would come from reusing the samples that placed them."""
    grid, rng, found = np.array([0.45, 0.5, 0.7]), np.random.default_rng(0), []
    kinds = np.array([[0.1], [0.3], [0.6]]) * (1.5 - grid)
    for _ in range(150):
        found += check_conditions(simulate(kinds, 1000, 16, rng), None, grid, [1]).as_json()["response"]
    assert 0.92 <= np.mean([each["low"] <= -1 <= each["high"] for each in found]) <= 0.98
    for band in ([0.0, 0.05], [0.35, 0.65]):
        values = [each["value"] for each in found if each["band"] == band]
        assert abs(np.mean(values) + 1) < 3 * stats.sem(values) < 1


def verdicts(kinds, tasks=3000, n=64, grid=GRID[::2]):
    found = check_conditions(
        simulate(kinds, tasks, n, np.random.default_rng(0)), None, grid, [1, 2, min(n, 10)]
    ).as_json()
    return found["verdicts"] | {"all": found["verdict"], "shape": set(found["by_temperature"]["shape"])}


def test_each_condition_can_hold_fail_or_lack_data():
    grid = GRID[::2]
    assert verdicts(chances(**RISING, grid=grid)) == {
        **dict.fromkeys(("response", "single_peaks", "nested_slopes", "all"), "holds"),
        "shape": {"fails"},
    }
    easy_ones_gain = verdicts(np.array([0.6 + 0.3 * grid, 0.25 - 0.2 * grid]))
    assert easy_ones_gain["response"] == easy_ones_gain["nested_slopes"] == easy_ones_gain["all"] == "fails"
    assert verdicts(np.array([0.2 + (grid - 0.5) ** 2]))["single_peaks"] == "fails"
    assert verdicts(np.array([0.5 + 0.3 * grid, 0.05 + 0.3 * grid]))["shape"] == {"holds"}
    assert verdicts(np.array([0.5 + 0 * grid, 0.1 + 0 * grid]))["all"] == "too little data"
    assert verdicts(chances(**RISING, grid=grid), tasks=15)["all"] == "too little data"
    assert verdicts(chances(**RISING, grid=grid), n=2)["all"] == "too little data"


def test_shape_moments_are_unbiased():
    solved = np.random.default_rng(0).binomial(6, 0.3, size=200_000)
    moments = conditions.shape_moments(conditions.Slopes(6, solved, solved, np.ones(len(solved))))
    assert [each.value for each in moments] == pytest.approx(
        [0.3**r * 0.7**j for r, j in product(range(4), repeat=2)], rel=0.03
    )


def test_the_kernel_range_holds_the_middle_of_the_weight():
    weight = integrate.quad(lambda u: 8 * 9 * u * (1 - u) ** 7, *conditions.kernel_range(8))[0]
    assert weight == pytest.approx(0.8)


def failing(failure, schedule):
    return (failure**schedule).prod(axis=-1).mean(axis=-1)


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 4), st.booleans())
def test_the_schedule_equals_brute_force(seed, k, width, coarse):
    failure = np.random.default_rng(seed).beta(2, 0.5, size=(6, width))
    failure = failure.round(1) if coarse else failure  # with ties, and tasks that always or never fail
    every = np.array([each for each in product(range(k + 1), repeat=width) if sum(each) == k])
    schedule, proven = best_schedule(failure, k)
    assert proven and schedule.sum() == k and schedule.min() >= 0
    assert failing(failure, schedule) == pytest.approx(failing(failure, every[:, None]).min(), rel=1e-6, abs=1e-200)


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_the_two_temperature_criterion_is_exact(seed, k):
    failure = np.random.default_rng(seed).random((3, 2))
    fails = [failing(failure, np.array([k - n, n])) for n in range(k + 1)]
    assert mixing_helps(*failure.T, k) == (0 < np.argmin(fails) < k)


def test_a_schedules_score_is_unbiased():
    n, p, schedule = 4, np.array([0.2, 0.5]), np.array([3, 1])
    counts = np.array(list(product(range(n + 1), repeat=2)))
    assert stats.binom.pmf(counts, n, p).prod(axis=1) @ schedule_pass(n, counts, schedule) == pytest.approx(
        1 - 0.8**3 * 0.5
    )


def test_a_mix_is_found_where_tasks_want_different_temperatures_and_not_elsewhere():
    grid = np.array([0.2, 0.6, 1.0])
    (mixed,) = study(np.array([[0.6, 0.1, 0.01], [0.01, 0.1, 0.6]]), 600, 32, [4], grid=grid)["schedules"]
    assert mixed["samples"] == [2, 0, 2] and mixed["pair"] == {"temperatures": [0.2, 1.0], "verdict": "holds"}
    assert mixed["gain"]["low"] < (0.4**4 + 0.99**4) / 2 - 0.4**2 * 0.99**2 < mixed["gain"]["high"]
    (pure,) = study(np.array([[0.1, 0.4, 0.1]]), 600, 32, [4], grid=grid)["schedules"]
    assert pure["samples"] == [0, 4, 0] and pure["gain"] is None


def test_turn_stops_where_log_entropy_turns_convex():
    grid = np.arange(1, 15) / 10
    assert turn_temperature(grid, np.exp((grid - 0.65) ** 3)) == 0.8
    assert turn_temperature(grid, grid) == 1.4
    kinds = chances(**RISING)
    turn = study(kinds, 2000, 16, [1], entropies=np.exp((GRID - 0.65) ** 3))["turn"]
    assert turn["nearest"] == 0.8 and turn["rows"][0]["ours"] <= 0.1
    assert turn["rows"][0]["turn_gives_up"]["value"] == pytest.approx(0.08, abs=0.02)
