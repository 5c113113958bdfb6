"""Every choice that is made on the validation split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sklearn.isotonic import IsotonicRegression

from .figures import Tally, brier
from .judging import Answers, Judged
from .result import LossFit
from .rules import RULES, Rule, rescaled
from .temperature import Fit

# A model that is always wrong and knows it has a perfect Brier score, so a loss may cost only this much accuracy.
ACCURACY_SLACK = 0.02


def brier_of(answers: Answers) -> float:
    return float(brier(Tally.of(answers.confidence, answers.correct)))


def rules_of(measure: str | None) -> list[Rule]:
    return [rule for rule in RULES if measure in (None, rule.measure)]


def best_rule(validation: Judged, tau: float, measure: str | None) -> Rule:
    """By Brier score alone. A bar on accuracy would rule out the best rule by chance, at one τ and not the next."""
    return min(rules_of(measure), key=lambda rule: brier_of(validation.answers[tau, rule]))


def validate(fit: Fit, validation: Judged, measure: str | None) -> LossFit:
    answers = validation.answers[fit.tau, best_rule(validation, fit.tau, measure)]
    return LossFit(tau=fit.tau, at_edge=fit.at_edge, brier=brier_of(answers), accuracy=answers.correct.mean())


def best_loss(fits: Mapping[str, LossFit]) -> str:
    """NLL, unless the other has a lower Brier score at no cost in accuracy."""
    (first, default), *others = fits.items()
    least = default.accuracy - ACCURACY_SLACK - 1e-12
    return next((name for name, each in others if each.brier < default.brier and each.accuracy >= least), first)


@dataclass(frozen=True)
class Method:
    """A temperature, with the rule and the isotonic map that validation gives it."""

    name: str
    tau: float
    rule: Rule
    knots: list[list[float]] | None = None

    @staticmethod
    def chosen_on(validation: Judged, name: str, tau: float, measure: str | None, isotonic: bool) -> "Method":
        rule = best_rule(validation, tau, measure)
        if not isotonic:
            return Method(name, tau, rule)
        answers = validation.answers[tau, rule]
        fitted = IsotonicRegression().fit(answers.confidence, answers.correct.astype(float))
        return Method(f"{name}, isotonic", tau, rule, [fitted.X_thresholds_.tolist(), fitted.y_thresholds_.tolist()])

    def on(self, judged: Judged) -> Answers:
        answers = judged.answers[self.tau, self.rule]
        return replace(answers, confidence=rescaled(answers.confidence, self.knots))
