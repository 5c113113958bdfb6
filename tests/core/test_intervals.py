"""Intervals over prompts and blocks, against exact ones, a drawn Bayesian bootstrap and simulated truths."""

import numpy as np
import pytest
from scipy import stats

from tests.support.data import write_jsonl
from tests.support.sweeps import sweep
from trl_coverage.core.intervals import binomial_interval, bounded_means, over_blocks, over_prompts, rate_over_blocks

KINDS = {
    "bell": (lambda rng, size: rng.beta(2, 3, size), 0.4),
    "skewed": (lambda rng, size: rng.beta(0.3, 4, size), 0.3 / 4.3),
    "mostly zero": (lambda rng, size: (rng.random(size) < 0.25) * rng.beta(2, 5, size), 0.25 * 2 / 7),
    "often all zero": (lambda rng, size: 1.0 * (rng.random(size) < 0.03), 0.03),
    "often all equal": (lambda rng, size: np.where(rng.random(size) < 0.1, 1, 0.5), 0.55),
    "differences": (lambda rng, size: rng.choice([-1.0, 0, 1], size, p=[0.05, 0.8, 0.15]), 0.1),
}


@pytest.mark.parametrize("prompts", [5, 10, 20, 50, 200])
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_over_prompts_cover_the_truth(kind, prompts):
    draw, truth = KINDS[kind]
    _, low, high = bounded_means(draw(np.random.default_rng(0), (prompts, 2000)), least=-(kind == "differences"))
    assert 0.935 <= np.mean((low <= truth) & (truth <= high)) <= (0.98 if prompts == 200 else 1)


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("prompts", [1, 7, 5000])
def test_prompts_that_all_fail_or_all_succeed_get_the_exact_binomial_interval(value, prompts):
    found = over_prompts(np.full(prompts, float(value)))
    assert (found.low, found.high) == pytest.approx(stats.binomtest(value * prompts, prompts).proportion_ci())


def test_the_closed_form_is_close_to_drawing_the_bootstrap():
    values, doubt = np.array([0, 0, 0, 0, 0, 0, 0.1, 0.1, 0.2, 0.3]), 8 / (8 + 4)
    weights = np.random.default_rng(0).dirichlet([*[1] * 10, (1 + doubt) / 2], 100_000)
    low, high = np.quantile(weights @ [*values, 0], 0.025), np.quantile(weights @ [*values, 0.3 + 0.7 * doubt], 0.975)
    found = over_prompts(values)
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.015)


def test_a_small_spread_gives_a_narrow_interval_and_none_gives_no_certainty():
    close, equal = over_prompts(np.linspace(0.04, 0.1, 10)), over_prompts(np.full(10, 0.07))
    assert 0.05 < close.low < 0.07 < close.high < 0.2  # the binomial one reaches 0.41
    unseen = 1 - 0.025 ** (1 / 10)
    assert (equal.low, equal.high) == pytest.approx((0.07 * (1 - unseen), 0.07 + 0.93 * unseen))


@pytest.mark.parametrize(
    ("chances", "samples"),
    [([0.7], 16), (np.linspace(0.1, 0.9, 9), 16), ([0.998], 100), ([0] * 4 + [1] * 5 + [0.2], 1)],
)
def test_intervals_over_blocks_cover_the_truth(chances, samples):
    drawn = np.random.default_rng(0).binomial(samples, chances, (400, 5, len(chances))).mean(axis=2) / samples
    found = [rate_over_blocks(each, samples * len(chances), one_prompt=len(chances) == 1) for each in drawn]
    assert np.mean([each.low <= np.mean(chances) <= each.high for each in found]) >= 0.93


def test_blocks_that_differ_get_the_t_interval():
    values = np.array([0.4, 0.5, 0.45, 0.6, 0.52])
    found = over_blocks(values, trials_per_block=100)
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("prompts", [1, 20])
def test_a_sweep_and_its_budget_table_give_one_interval_for_one_figure(prompts):
    rng = np.random.default_rng(0)
    rows = [
        {"prompt": f"{n}?", "temperature": t, "text": str(at), "correct": bool(rng.random() < 0.3)}
        for n in range(prompts)
        for t in (0.5, 1)
        for at in range(40)
    ]
    found = sweep(samples_file=write_jsonl("rows.jsonl", rows), output_dir="out", num_samples=4)
    for name, k in [("precision", 1), ("pass_at_2", 2), ("recall", 4)]:
        tabled = {key: values[0][k - 1] for key, values in found["by_budget"]["pass_at_k"].items()}
        assert found["points"][0]["figures"][name] == pytest.approx(tabled)


@pytest.mark.parametrize("successes", [0, 3, 20])
def test_binomial_interval_equals_scipys(successes):
    ours, theirs = binomial_interval(successes / 20, 20), stats.binomtest(successes, 20).proportion_ci()
    assert (ours.low, ours.high) == pytest.approx(theirs)
