"""Precision and recall between vectors, against worked values and `prdc`."""

import numpy as np
import pytest
from prdc import compute_prdc

from trl_coverage.metrics import (
    knn_precision_recall,
)
from trl_coverage.scoring.neighbours import chance_distance, nearest_hit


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
