"""Every choice that is made on the validation split."""

from collections.abc import Mapping

from sklearn.isotonic import IsotonicRegression

from .figures import Tally, brier
from .judging import Answers, Judged
from .rules import RULES, Rule

# A model that is always wrong and knows it has a perfect Brier score, so a loss may cost only this much accuracy.
ACCURACY_SLACK = 0.02


def brier_of(answers: Answers) -> float:
    return float(brier(Tally.of(answers.confidence, answers.correct)))


def rules_of(measure: str | None) -> list[Rule]:
    return [rule for rule in RULES if measure in (None, rule.measure)]


def best_rule(validation: Judged, tau: float, measure: str | None) -> Rule:
    """By Brier score alone. A bar on accuracy would rule out the best rule by chance, at one τ and not the next."""
    return min(rules_of(measure), key=lambda rule: brier_of(validation.answers[tau, rule]))


def best_loss(by_loss: Mapping[str, Answers]) -> str:
    """NLL, unless the other has a lower Brier score at no cost in accuracy."""
    (first, default), *others = by_loss.items()
    least = default.correct.mean() - ACCURACY_SLACK - 1e-12
    better = (name for name, each in others if brier_of(each) < brier_of(default) and each.correct.mean() >= least)
    return next(better, first)


def isotonic_knots(answers: Answers) -> list[list[float]]:
    fitted = IsotonicRegression().fit(answers.confidence, answers.correct.astype(float))
    return [fitted.X_thresholds_.tolist(), fitted.y_thresholds_.tolist()]
