"""Precision, recall and intervals against worked values, brute force and `prdc`."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prdc import compute_prdc
from scipy import stats

from trl_coverage.core.intervals import binomial_interval
from trl_coverage.metrics import f_beta, knn_precision_recall, pass_at_k, pr_curve
from trl_coverage.scoring.neighbours import chance_distance, nearest_hit
from trl_coverage.scoring.precision_recall import exact_f_scores
from trl_coverage.studies.sweep.analyses.frontier.choice import best_point, weights_at_precision


def test_worked_curve():
    precision, recall = pr_curve([0.5, 0.3, 0.2, 0], [0.7, 0.1, 0, 0.2], [0.5, 1, 2])
    assert precision.tolist() == pytest.approx([0.35, 0.6, 0.8]) and recall.tolist() == pytest.approx([0.7, 0.6, 0.4])


def test_a_model_that_is_mostly_junk_still_has_a_high_f_8():
    scores = exact_f_scores(np.array([0.5, 0.5, 0]), np.array([0.1, 0.1, 0.8]))
    assert scores == pytest.approx({"f_8": 0.94, "f_1_8": 0.2}, abs=0.005)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=6))
def test_f_scores_are_the_maximum_over_a_dense_grid(counts):
    p, q = (np.array(each, dtype=float) / sum(each) for each in zip((1, 0), (0, 1), *counts, strict=True))
    dense = pr_curve(p, q, np.geomspace(1e-3, 1e3, 20_000))
    assert exact_f_scores(p, q) == pytest.approx({"f_8": f_beta(*dense, 8), "f_1_8": f_beta(*dense, 1 / 8)}, abs=1e-3)


@given(st.integers(1, 8).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n), st.integers(1, n))))
def test_pass_at_k_is_the_share_of_subsets_with_a_success(case):
    n, c, k = case
    assert pass_at_k(n, c, k) == pytest.approx(np.mean([min(subset) < c for subset in combinations(range(n), k)]))


def test_pass_at_k_takes_arrays_and_large_counts():
    expected = [1 - math.comb(5000 - c, 500) / math.comb(5000, 500) for c in (0, 3)]
    assert pass_at_k(5000, [0, 3], 500).tolist() == pytest.approx(expected)
    with pytest.raises(ValueError, match="k <= n"):
        pass_at_k(4, 1, 5)


@pytest.mark.parametrize("k", [1, 4])
def test_neighbour_figures_equal_prdc(k):
    rng = np.random.default_rng(0)
    reference, generated = rng.normal(size=(120, 6)), rng.normal(0.7, 0.8, size=(90, 6))
    ours, theirs = knn_precision_recall(reference, generated, k), compute_prdc(reference, generated, k)
    assert {name: getattr(ours, name) for name in theirs} == pytest.approx(theirs)
    assert all(0 < value < 1 for name, value in theirs.items() if name != "density")


def test_worked_nearest_hit():
    references, counts = np.array([[0.0], [1], [3], [10]]), np.array([4, 3, 2, 1])  # the radii are 3, 2, 3 and 9
    assert nearest_hit(references, counts, np.array([[0.9], [1.2], [25]])) == pytest.approx((2 / 3, 0.3))
    # 6.2 is inside the ball of 10, but nearest to 3, whose ball it is not in.
    assert nearest_hit(references, counts, np.array([[6.2]])) == (1, 0)
    assert nearest_hit(references, counts, np.array([[0.1], [11]]), reach=0.5) == (0.5, 0.4)
    assert nearest_hit(references[:1], counts[:1], np.array([[0.1], [1]]), reach=0.5) == (0.5, 1)


def test_the_chance_distance_lets_in_that_share_of_new_decoys():
    rng, reference = np.random.default_rng(0), np.zeros((1, 1))
    # A uniform decoy lies within a distance with just that probability.
    reaches = [chance_distance(reference, np.append(rng.random(49), 0)[:, None], 0.04) for _ in range(2000)]
    assert np.mean(reaches) == pytest.approx(0.04, abs=0.002)


def test_reading_a_frontier():
    precision, recall = np.array([1, 0.9, 0.7]), np.array([0.2, 0.4, 0.5])
    assert [best_point(precision, np.tile(recall, (5, 1)), floor) for floor in (0, 0.9, 0.95)] == [2, 1, 0]
    assert best_point(precision / 2, recall[None], 0.6) is None
    read = [recall @ weights_at_precision(precision, at) for at in (0.95, 0.8, 0.5, 1.1)]
    assert read == pytest.approx([0.3, 0.45, 0.5, 0.2])


@pytest.mark.parametrize("successes", [0, 3, 20])
def test_binomial_interval_equals_scipys(successes):
    ours, theirs = binomial_interval(successes / 20, 20), stats.binomtest(successes, 20).proportion_ci()
    assert (ours.low, ours.high) == pytest.approx(theirs)
