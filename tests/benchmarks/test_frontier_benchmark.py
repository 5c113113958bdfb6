"""The parts of the frontier studies that decide what is reported."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.frontier import coverage, tables


def frontier(*recall):
    return {"precision": [0.9, 0.7, 0.5], "recall": list(recall)}


def test_each_loss_gets_its_best_trial_and_only_our_best_variant_goes_on():
    task = coverage.Task("task", 0, (0,), {}, None, {}, ())
    recalls = {("nll", 0): 0.4, ("nll", 1): 0.5, ("gem", 0): 0.3, ("branch_gem", 0): 0.6, ("rare_in_text", 0): 0.55}
    validation = {(*arm, 0): frontier(0.2, recall, 0.1) for arm, recall in recalls.items()}
    assert coverage._choose(task, validation)[0] == {"nll": 1, "gem": 0, "branch_gem": 0}
    validation["nll", 0, 0] = frontier(0.2, 0.7, 0.1)
    assert coverage._choose(task, validation)[0] == {"nll": 0, "gem": 0}


def test_a_gain_is_a_paired_t_interval_and_a_missed_precision_gives_none():
    def method(*frontiers):
        return {"settings": {}, "best_at": 1, "frontiers": frontiers, "logs": [{}]}

    plain, ours = np.array([0.3, 0.5, 0.7]), np.array([0.34, 0.55, 0.73])
    methods = {
        "nll": method(*(frontier(each - 0.1, each + 0.1, 0) for each in plain)),
        "ours": method(*(frontier(each - 0.2, each + 0.2, 0) for each in ours)),
        "imprecise": method(*[{"precision": [0.7, 0.6, 0.5], "recall": [1, 1, 1]}] * 3),
    }
    table = next(tables.coverage({"precision": 0.8, "methods": methods, "tuning": []}))
    low, high = stats.ttest_rel(100 * ours, 100 * plain).confidence_interval()
    assert low == pytest.approx(1.5, abs=0.1) and f"+4.0 [{low:+.1f}, {high:+.1f}], +8%" in table
    assert "not reached in 3 of 3 seeds" in table
