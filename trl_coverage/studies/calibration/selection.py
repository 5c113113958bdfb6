"""Every choice that is made on the validation split."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from sklearn.isotonic import IsotonicRegression

from ...metrics.calibration import Tally, brier, risk_coverage
from .judging import Answers, Judged
from .rules import RULES, Rule

# A model that is always wrong and knows it has a perfect Brier score, so a loss may cost only this much accuracy.
ACCURACY_SLACK = 0.02


def brier_of(answers: Answers) -> float:
    return float(brier(Tally.of(answers.confidence, answers.correct)))


def best_rule(validation: Judged, tau: float, measure: str | None) -> Rule:
    """By Brier score alone. A bar on accuracy would rule out the best rule by chance, at one τ and not the next."""
    rules = [rule for rule in RULES if measure in (None, rule.measure)]
    return min(rules, key=lambda rule: brier_of(validation.answers[tau, rule]))


def best_loss(by_loss: Mapping[str, Answers]) -> str:
    """NLL, unless the other has a lower Brier score at no cost in accuracy."""
    (first, default), *others = by_loss.items()
    least = default.correct.mean() - ACCURACY_SLACK - 1e-12
    better = (name for name, each in others if brier_of(each) < brier_of(default) and each.correct.mean() >= least)
    return next(better, first)


def isotonic_knots(answers: Answers) -> list[list[float]]:
    fitted = IsotonicRegression().fit(answers.confidence, answers.correct.astype(float))
    return [fitted.X_thresholds_.tolist(), fitted.y_thresholds_.tolist()]


def abstention_steps(confidence: NDArray, correct: NDArray) -> list[dict[str, float]]:
    """The thresholds worth having: each errs less, by the next tenth of a point, than all that answer more."""
    steps: list[dict[str, float]] = []
    for threshold, coverage, risk in np.transpose(risk_coverage(Tally.of(confidence, correct)))[::-1].tolist():
        if not steps or np.ceil(round(1000 * risk, 9)) < np.ceil(round(1000 * steps[-1]["error_rate"], 9)):
            steps.append({"threshold": threshold, "coverage": coverage, "error_rate": risk})
    return steps
