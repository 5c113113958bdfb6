"""Abstaining keeps its promise on new questions, and does not silence a good model."""

import numpy as np
import pytest
from scipy import stats
from sklearn.isotonic import IsotonicRegression

from tests.support.data import ROOT
from trl_coverage.studies.calibration.abstention import abstention_steps, read_steps, threshold_for
from trl_coverage.studies.calibration.result import STUDY_FILE, Step
from trl_coverage.studies.calibration.risk import error_bounds, independent_answers


def exact(wrong, answers, miss):
    return stats.binomtest(int(wrong), int(answers), alternative="less").proportion_ci(1 - miss).high


def test_the_bounds_are_those_of_testing_in_sequence():
    rng = np.random.default_rng(0)
    confidence = np.linspace(1, 0, 120)
    correct = rng.random(120) < 0.5 + confidence / 2
    alone = [exact((~correct[:n]).sum(), n, 0.05 / 3) for n in range(1, 121)]
    expected = [
        min((max(alone[start - 1 : n]) for start in (30, 60, 120) if start <= n), default=1) for n in range(1, 121)
    ]
    order = rng.permutation(120)
    assert error_bounds(confidence[order], correct[order], order, 0.05) == pytest.approx(expected)


def test_a_group_that_errs_as_one_counts_once_and_unrelated_answers_nearly_in_full():
    rng, groups = np.random.default_rng(0), np.arange(1000) % 200
    assert independent_answers((rng.random(200) < 0.2)[groups], groups, 0.05)[-1] == pytest.approx(200)
    assert 850 < independent_answers(rng.random(1000) < 0.2, groups, 0.05)[-1] < 1000


@pytest.mark.parametrize(("group_size", "candidates"), [(1, 1), (10, 1), (1, 10)])
def test_the_promise_holds_after_searching_thresholds_and_candidates(group_size, candidates):
    """Each candidate errs on 22% at any confidence, so to answer at all breaks a promise of 20%."""
    rng, groups, broken = np.random.default_rng(0), np.arange(200) // group_size, []
    for _ in range(200):
        correct = max((rng.random((candidates, 200)) > 0.22)[:, groups], key=sum)
        broken.append(threshold_for(abstention_steps(rng.random(200), correct, groups, candidates), 0.2) is not None)
    assert np.mean(broken) <= 0.05


@pytest.mark.parametrize("group_size", [1, 5])
def test_a_good_model_answers_everything(group_size):
    rng = np.random.default_rng(0)
    steps = abstention_steps(rng.random(150), np.arange(150) % 40 > 0, np.arange(150) // group_size, candidates=22)
    assert threshold_for(steps, 0.2).coverage == 1 and threshold_for(steps, 0.03) is None


def test_an_isotonic_map_changes_the_thresholds_but_never_improves_a_bound():
    rng = np.random.default_rng(0)
    confidence = rng.random(400)
    correct, groups = rng.random(400) < confidence, np.arange(400)
    fitted = IsotonicRegression().fit(confidence, correct.astype(float))
    steps = abstention_steps(confidence, correct, groups, knots=[fitted.X_thresholds_, fitted.y_thresholds_])
    bounds = error_bounds(confidence, correct, groups, 0.05)
    assert len(steps) > 3
    for step in steps:
        answered = fitted.predict(confidence) >= step.threshold - 1e-9
        assert (answered.mean(), 1 - correct[answered].mean()) == pytest.approx((step.coverage, step.error_rate))
        assert step.error_bound == bounds[answered.sum() - 1]
    assert read_steps([Step(**step.as_json()) for step in steps], folder=None) == steps


def test_a_file_without_bounds_gets_them_from_its_counts(tmp_path):
    counts = [(31, 300), (5, 211), (0, 7)]
    stored = [Step(threshold=1 - n / 300, coverage=n / 300, error_rate=wrong / n) for wrong, n in counts]
    steps = read_steps(stored, tmp_path)
    assert [step.error_bound for step in steps] == pytest.approx([exact(*each, 0.05 / 22 / 300) for each in counts])
    assert threshold_for(steps, 0.15) == steps[1] and threshold_for(steps, 0.02) is None

    flawless = [Step(threshold=0.5, coverage=1.0, error_rate=0.0)]
    assert threshold_for(read_steps(flawless, tmp_path), 0.5) is None, "it could be from a single question"
    study = STUDY_FILE.read(ROOT / "tests/formats/v1/calibration")
    study.num_questions, study.num_test_groups = {"validation": 300, "test": 600}, 200
    (tmp_path / STUDY_FILE.name).write_text(STUDY_FILE.text(study))
    assert read_steps(flawless, tmp_path)[0].error_bound == pytest.approx(exact(0, 100, 0.05 / 22 / 300))
