"""The figures and their intervals, against plain computations."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score

from trl_coverage.metrics import (
    calibration_figures,
)
from trl_coverage.studies.calibration.evaluation import Evaluation
from trl_coverage.studies.calibration.figures import FIGURES, Tally

graded = st.lists(st.tuples(st.integers(0, 20).map(lambda n: n / 20), st.booleans()), min_size=1, max_size=60)


@given(graded)
def test_figures_equal_plain_computations(rows):
    confidence, correct = map(np.array, zip(*rows, strict=True))
    figures = calibration_figures(confidence, correct)
    bins = np.maximum(-(-np.round(confidence * 20).astype(int) * 15 // 20), 1)
    assert figures["ece"] == pytest.approx(
        sum(abs((confidence - correct)[bins == b].sum()) for b in range(16)) / len(rows)
    )
    assert figures["accuracy"] == pytest.approx(correct.mean())
    assert figures["brier"] == pytest.approx(brier_score_loss(correct, confidence, labels=[False, True]))
    assert figures["auroc"] == (pytest.approx(roc_auc_score(correct, confidence)) if len(set(correct)) > 1 else None)
    # Each answer counted 15 times divides evenly, and tied answers share their mean verdict.
    gaps = np.repeat([each - correct[confidence == each].mean() for each in np.sort(confidence)], 15)
    assert figures["ace"] == pytest.approx(abs(gaps.reshape(15, -1).mean(axis=1)).mean())


def test_weights_equal_repeating_the_rows():
    rng = np.random.default_rng(0)
    confidence, correct, weights = rng.random(50).round(1), rng.random(50) < 0.5, rng.integers(3, size=(2, 50))
    for name, figure in FIGURES.items():
        repeated = [calibration_figures(confidence.repeat(w), correct.repeat(w))[name] for w in weights]
        assert figure(Tally.of(confidence, correct, weights.astype(float))) == pytest.approx(repeated)


def test_intervals_cover_the_truth_when_questions_come_in_groups(monkeypatch):
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 200)
    rng, groups, covered = np.random.default_rng(0), np.arange(12).repeat(20), {"grouped": [], "ignored": []}
    for _ in range(100):
        confidence = rng.choice([0.6, 0.9], size=240)
        correct = rng.random(240) < confidence - rng.uniform(0, 0.6, size=12)[groups]
        for name, units in [("grouped", groups), ("ignored", np.arange(240))]:
            evaluation = Evaluation(units)
            draws = evaluation.resample(confidence, correct, {key: FIGURES[key] for key in ("accuracy", "ece")})
            found = evaluation.figures(draws)
            covered[name].append([found[n].low <= x <= found[n].high for n, x in [("accuracy", 0.45), ("ece", 0.3)]])
    assert np.mean(covered["grouped"], axis=0).min() >= 0.9 > np.mean(covered["ignored"], axis=0).max()


def test_differences_are_paired_unless_a_verdict_is_rare():
    rng, of = np.random.default_rng(0), Evaluation(np.arange(200))
    confidence, correct = rng.random(200), np.arange(200) < 100

    def gap(first, second):
        return of.differences(of.resample(confidence, first), of.resample(confidence, second))["accuracy"]

    paired = gap(correct, np.arange(200) < 80)
    margin = 1.96 * np.sqrt(0.1 * 0.9 / 200)  # only the 20 answers that differ vary
    assert astuple(paired) == pytest.approx((0.1, 0.1 - margin, 0.1 + margin), abs=0.006)
    unseen = stats.binomtest(0, 200).proportion_ci().high
    assert astuple(gap(np.zeros(200, bool), np.zeros(200, bool))) == pytest.approx((0, -unseen, unseen))


def test_abstaining_counts_errors_among_the_answered_only():
    confidence, correct = np.repeat([0.2, 0.5, 0.9], [50, 30, 20]), np.arange(100) >= 60
    of = Evaluation(np.arange(100))
    found = of.abstaining(confidence, correct, threshold=0.5)
    assert (found["coverage"].value, found["error_rate"].value) == pytest.approx((0.5, 0.2))
    assert found["error_rate"].high >= stats.binomtest(10, 50).proportion_ci().high - 1e-9
    assert of.abstaining(confidence, correct, threshold=1)["error_rate"] is None


def test_low_entropy_is_the_sign_of_a_right_answer():
    entropy, correct = np.array([0.0, 0.1, 0.7, 0.5, 0.9]), np.array([True, True, True, False, False])
    assert Evaluation(np.arange(5)).entropy_auroc(entropy, correct).value == pytest.approx(5 / 6)
