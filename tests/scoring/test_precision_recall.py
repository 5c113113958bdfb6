"""Precision, recall and pass@k against worked values and brute force."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trl_coverage.metrics import (
    f_beta,
    pass_at_k,
    pr_curve,
)
from trl_coverage.scoring.precision_recall import exact_f_scores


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
