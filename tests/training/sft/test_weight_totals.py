"""The logged weight metrics, on worked values."""

import numpy as np

from trl_coverage.training.sft.weight_totals import WeightTotals


def test_worked_weight_metrics():
    first = WeightTotals.of(np.array([-1.0, -2]), np.array([0.0, 1]), sequences=1)
    second = WeightTotals.of(np.array([-3.0, -6]), np.array([1.0, 4]), sequences=1)
    assert (first + second).metrics() == {
        "nll": 3,
        "coverage/kept_fraction": 0.75,
        "coverage/weight_mean": 1.5,
        "coverage/weight_max": 4,
        "coverage/effective_fraction": 0.5,
    }
