"""The verdict, on simulated runs."""

import numpy as np
import pytest
from scipy import stats

from trl_coverage.studies.compare.crossed import Crossed
from trl_coverage.studies.compare.verdict import difference_of, recall_by_unit, verdict_on

LINE = np.array([[0.9, 0.7, 0.5], [0.3, 0.5, 0.7]])  # precision and recall at three temperatures


def runs(rng, seeds, units, by_seed, by_unit, gain=0.0, line=LINE):
    """One variant's. Its luck with a seed and its liking for a prompt are its own."""
    liking, recall = rng.normal(0, by_unit, (units, 1, 1)), np.array([[0], [1]])
    return [
        line + recall * (gain + rng.normal(0, by_seed) + liking) + rng.normal(0, 0.1, (units, 2, 3))
        for _ in range(seeds)
    ]


@pytest.mark.parametrize(("seeds", "by_seed", "by_unit"), [(3, 0, 0), (3, 0.03, 0.1), (2, 0.05, 0), (5, 0, 0.2)])
def test_two_identical_variants_seldom_have_a_winner(seeds, by_seed, by_unit):
    rng, trials = np.random.default_rng(0), 300
    found = (difference_of("b", *(runs(rng, seeds, 10, by_seed, by_unit) for _ in "ab"), 0.05) for _ in range(trials))
    assert sum(verdict_on(each) != "cannot tell" for each in found) <= stats.binom.ppf(0.95, trials, 0.05)


@pytest.mark.parametrize(("gain", "verdict"), [(0.15, "better"), (-0.15, "worse")])
def test_a_real_difference_is_found(gain, verdict):
    rng = np.random.default_rng(0)
    found = difference_of("b", runs(rng, 3, 100, 0.01, 0.05), runs(rng, 3, 100, 0.01, 0.05, gain), 0.05)
    assert verdict_on(found) == verdict and found.difference.low < gain < found.difference.high


def test_more_recall_further_along_the_same_frontier_is_no_gain():
    rng = np.random.default_rng(0)
    found = difference_of(
        "b",
        runs(rng, 3, 400, 0, 0, line=LINE),
        runs(rng, 3, 400, 0, 0, line=LINE + np.array([[-0.15], [0.15]])),
        0.05,
    )
    assert found.precision == pytest.approx(0.5, abs=0.01) and found.own == pytest.approx(found.first, abs=0.02)


def test_both_are_read_at_a_floor_that_their_peaks_miss():
    first, own = ([np.array([[[1, 0.6], recall]] * 4)] * 3 for recall in ([0.2, 0.6], [0.3, 0.5]))
    found = difference_of("own", first, own, 0.05, floor=0.9)
    assert (found.precision, found.first, found.own) == pytest.approx((0.9, 0.3, 0.35))


def test_recall_is_interpolated_between_temperatures():
    assert recall_by_unit(np.tile(LINE, (4, 1, 1)), 0.8).tolist() == pytest.approx([0.4] * 4)


@pytest.mark.parametrize(("seeds", "units"), [(2, 10), (2, 25), (3, 50)])
def test_nor_do_identical_variants_that_pass_or_fail_each_prompt(seeds, units):
    rng = np.random.default_rng(0)
    tables = (np.subtract(*(rng.random((2, seeds, units)) < 0.2).astype(float)) for _ in range(400))
    assert np.mean([not (each := Crossed.of(table).estimate()).low <= 0 <= each.high for table in tables]) <= 0.05


def test_with_seeds_alone_to_blame_it_is_the_t_interval():
    by_seed = np.array([0.01, 0.05, 0.02])
    found, expected = (
        Crossed.of(np.tile(by_seed[:, None], 9)).estimate(),
        stats.ttest_1samp(by_seed, 0).confidence_interval(),
    )
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize("noisy", ["seeds", "units"])
def test_what_it_says_it_would_take_mostly_does(noisy):
    rng, sizes = np.random.default_rng(0), {"seeds": 4, "units": 30}
    spread = {"seeds": (0.03, 0), "units": (0, 0.15)}[noisy]
    seen = Crossed(0.03, **sizes, of_seeds=spread[0] ** 2, of_units=spread[1] ** 2, of_neither=0.02**2)
    needed = {"seeds": seen.seeds_needed(0.05), "units": seen.units_needed(0.05)}
    assert [name for name, count in needed.items() if count] == [noisy]
    seeds, units = (sizes | {noisy: needed[noisy]}).values()

    def table():
        return (
            0.03
            + rng.normal(0, spread[0], (seeds, 1))
            + rng.normal(0, spread[1], units)
            + rng.normal(0, 0.02, (seeds, units))
        )

    assert 0.7 < np.mean([Crossed.of(table()).estimate().low > 0 for _ in range(200)]) < 0.95
