"""The drift metrics, on worked values."""

import math

import numpy as np
import pytest

from trl_coverage.training.callbacks.drift import drift_metrics


def test_worked_drift_metrics():
    ratios, rewards = np.array([[10.0, -5], [-2, -5], [-2, 5]]), np.array([[0.5, -0.5]] * 3)
    assert drift_metrics(ratios, rewards, np.array([1, 4, 7]), beta=0.1) == pytest.approx(
        {
            "drift/chosen": 0.2,
            "drift/rejected": -1 / 6,
            "drift/chosen_p10": -0.2,
            "drift/chosen_below_zero": 2 / 3,
            "drift/chosen_per_token": 0.5,
            "drift/accuracy": 2 / 3,
            "drift/calibration_error": math.sqrt((0.25 + 0.49 + 0.49 + 1) / 6),
        }
    )
