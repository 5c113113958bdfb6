"""The result of a calibration: the fitted temperature against its rivals, on the test split."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from numpy.typing import NDArray

from .abstention import threshold_for
from .config import CalibrationConfig
from .evaluation import Evaluation, reliability_bins, risk_curve
from .judging import Judged
from .questions import Splits
from .result import Abstention, MeasureFigures, MethodFigures, Step
from .rules import Rule, rescaled
from .selection import best_rule, isotonic_knots
from .semantic import MEASURES
from .temperature import TAU_RANGE, Fit

BASELINES = (1.0, 0.5)
FEW_QUESTIONS = 100
WORTH_A_NOTE = 0.1  # the share of samples that are cut off, or empty


@dataclass(frozen=True)
class Method:
    name: str
    tau: float
    rule: Rule
    knots: list[list[float]] | None

    @staticmethod
    def chosen_on(validation: Judged, name: str, tau: float, measure: str | None, isotonic: bool) -> "Method":
        rule = best_rule(validation, tau, measure)
        knots = isotonic_knots(validation.answers[tau, rule]) if isotonic else None
        return Method(name + ", isotonic" * isotonic, tau, rule, knots)

    def on(self, judged: Judged) -> tuple[NDArray, NDArray]:
        """Each answer's confidence, and whether it is right."""
        answers = judged.answers[self.tau, self.rule]
        return rescaled(answers.confidence, self.knots), answers.correct


def compare_methods(
    saved: Method, config: CalibrationConfig, validation: Judged, test: Judged, of: Evaluation
) -> list[MethodFigures]:
    """The saved method first. Each rival gets its own best measure."""
    rivals = [("fitted", saved.tau, not config.isotonic), *((f"τ = {t:g}", t, False) for t in BASELINES)]
    methods = [saved] + [
        Method.chosen_on(validation, name, tau, config.measure, isotonic)
        for name, tau, isotonic in [*rivals, ("τ = 1", 1.0, True)]
    ]
    draws, correct = [of.draws(*each.on(test)) for each in methods], [each.on(test)[1] for each in methods]
    return [
        MethodFigures(
            name=method.name,
            tau=method.tau,
            **asdict(method.rule),
            figures=of.figures(own, right),
            saved_minus_this=None if method is saved else of.differences([draws[0], own], [correct[0], right]),
            reliability=reliability_bins(*method.on(test)),
            risk_coverage=risk_curve(*method.on(test)),
        )
        for method, own, right in zip(methods, draws, correct, strict=True)
    ]


def compare_measures(tau: float, validation: Judged, test: Judged, of: Evaluation) -> Iterator[MeasureFigures]:
    for t in dict.fromkeys([tau, *BASELINES]):
        for rule in (best_rule(validation, t, measure) for measure in MEASURES):
            answers = test.answers[t, rule]
            figures = of.figures(of.draws(answers.confidence, answers.correct), answers.correct)
            figures["entropy_auroc"] = of.entropy_auroc(answers.entropy, answers.correct)
            figures["greedy_entropy_auroc"] = of.entropy_auroc(answers.entropy, test.greedy_correct)
            yield MeasureFigures(tau=t, **asdict(rule), figures=figures)


def abstention_at(rate: float, steps: list[Step], saved: Method, test: Judged, of: Evaluation) -> Abstention:
    step = threshold_for(steps, rate)
    return Abstention(
        max_error_rate=rate,
        lowest_error_rate=min(each.error_rate for each in steps),
        lowest_error_bound=steps[-1].error_bound,
        validation=step,
        test=of.abstaining(*saved.on(test), step.threshold) if step else None,
    )


def notes_on(fits: Mapping[str, Fit], saved: Method, splits: Splits, test: Judged) -> Iterator[str]:
    for loss, fit in fits.items():
        if fit.at_edge:
            cause = "hardly expects the gold answers: check the prompts" if fit.tau > 1 else "ranks them all first"
            yield (
                f"The optimum of `{loss}` sits at the edge of the range, {TAU_RANGE[0]:g} to {TAU_RANGE[1]:g}, so "
                f"τ = {fit.tau:g} is a limit and not a fit. The model {cause}."
            )
    correct = saved.on(test)[1]
    if correct.all() or not correct.any():
        yield f"Every test answer is {'right' if correct.all() else 'wrong'}, so AUROC is undefined."
    if test.cut_off[saved.tau] > WORTH_A_NOTE:
        yield (
            f"{test.cut_off[saved.tau]:.0%} of the samples reached `max_new_tokens`. Raise it, or show the model short "
            "answers with `num_shots`."
        )
    if test.empty[saved.tau] > WORTH_A_NOTE:
        yield f"{test.empty[saved.tau]:.0%} of the samples are empty. Check `stop` and `prompt_format`."
    if any(each.prompt.template_kwargs != splits.validation[0].prompt.template_kwargs for each in splits.test):
        yield "The rows differ in `tools` or `chat_template_kwargs`. The saved calibration always uses one row's."
    if len(splits.validation) < FEW_QUESTIONS:
        yield f"Only {len(splits.validation)} questions chose the measure and the threshold, so both are rough."
