"""Reading a frontier at a precision."""

import numpy as np
import pytest

from trl_coverage.studies.sweep.analyses.frontier.choice import best_point, weights_at_precision


def test_reading_a_frontier():
    precision, recall = np.array([1, 0.9, 0.7]), np.array([0.2, 0.4, 0.5])
    assert [best_point(precision, np.tile(recall, (5, 1)), floor) for floor in (0, 0.9, 0.95)] == [2, 1, 0]
    assert best_point(precision / 2, recall[None], 0.6) is None
    read = [recall @ weights_at_precision(precision, at) for at in (0.95, 0.8, 0.5, 1.1)]
    assert read == pytest.approx([0.3, 0.45, 0.5, 0.2])
