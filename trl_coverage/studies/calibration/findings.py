"""The result of a calibration: the fitted temperature against its rivals, on the test split."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from trl_coverage.report.text import WORTH_A_NOTE

from .abstention import abstention_steps, threshold_for
from .config import CalibrationConfig
from .evaluation import Evaluation, reliability_bins, risk_curve
from .judging import Judged
from .questions import Splits
from .result import Abstention, CalibrationStudy, GradedAnswer, LossFit, MeasureFigures, MethodFigures
from .selection import Method, best_rule, rules_of
from .semantic import MEASURES
from .temperature import TAU_RANGE

BASELINES = (1.0, 0.5)
FEW_QUESTIONS = 100


@dataclass
class Findings:
    config: CalibrationConfig
    splits: Splits
    fits: dict[str, LossFit]
    loss: str  # the one that validation chose
    validation: Judged
    test: Judged

    def __post_init__(self) -> None:
        self.saved = saved = self._method("fitted", self.fits[self.loss].tau, self.config.isotonic)
        self.evaluation = Evaluation([each.group for each in self.splits.test])
        answers, groups = self.validation.answers[saved.tau, saved.rule], [q.group for q in self.splits.validation]
        candidates = len(self.fits) * len(rules_of(self.config.measure))
        self.steps = abstention_steps(answers.confidence, answers.correct, groups, candidates, saved.knots)

    def study(self, grader_notes: list[str]) -> CalibrationStudy:
        config, splits, given = self.config, self.splits, self.saved.on(self.test)
        graded = zip(splits.test, given.texts, given.confidence, given.correct, strict=True)
        return CalibrationStudy(
            name=config.name,
            source=config.model_name_or_path,
            tau=self.saved.tau,
            loss=self.loss,
            fits=self.fits,
            num_questions={"fit": len(splits.fit), "validation": len(splits.validation), "test": len(splits.test)},
            num_test_groups=self.evaluation.num_groups,
            **{name: getattr(config, name) for name in ("group_column", "num_samples", "clustering", "grader")},
            methods=list(self._methods()),
            measures=list(self._measures()),
            greedy_accuracy=self.test.greedy_correct.mean(),
            abstention=None if config.max_error_rate is None else self._abstention(config.max_error_rate),
            answers=[
                GradedAnswer(question=q.text, aliases=q.aliases, answer=text, confidence=stated, correct=bool(right))
                for q, text, stated, right in graded
            ],
            notes=[*self._notes(), *grader_notes],
        )

    def _method(self, name: str, tau: float, isotonic: bool = False) -> Method:
        return Method.chosen_on(self.validation, name, tau, self.config.measure, isotonic)

    def _methods(self) -> Iterator[MethodFigures]:
        """The saved method first. Each rival gets its own best measure."""
        saved, of = self.saved, self.evaluation
        baselines = [self._method(f"τ = {tau:g}", tau) for tau in BASELINES]
        other_fit = self._method("fitted", saved.tau, not self.config.isotonic)
        methods = [saved, other_fit, *baselines, self._method("τ = 1", 1.0, isotonic=True)]
        given = [each.on(self.test) for each in methods]
        resampled = [of.resample(each.confidence, each.correct) for each in given]
        for method, answers, own in zip(methods, given, resampled, strict=True):
            yield MethodFigures(
                name=method.name,
                tau=method.tau,
                **asdict(method.rule),
                figures=of.figures(own),
                saved_minus_this=None if method is saved else of.differences(resampled[0], own),
                reliability=reliability_bins(answers.confidence, answers.correct),
                risk_coverage=risk_curve(answers.confidence, answers.correct),
            )

    def _measures(self) -> Iterator[MeasureFigures]:
        of = self.evaluation
        for tau in dict.fromkeys([self.saved.tau, *BASELINES]):
            for rule in (best_rule(self.validation, tau, measure) for measure in MEASURES):
                answers = self.test.answers[tau, rule]
                figures = of.figures(of.resample(answers.confidence, answers.correct))
                figures["entropy_auroc"] = of.entropy_auroc(answers.entropy, answers.correct)
                figures["greedy_entropy_auroc"] = of.entropy_auroc(answers.entropy, self.test.greedy_correct)
                yield MeasureFigures(tau=tau, **asdict(rule), figures=figures)

    def _abstention(self, rate: float) -> Abstention:
        step, given = threshold_for(self.steps, rate), self.saved.on(self.test)
        return Abstention(
            max_error_rate=rate,
            lowest_error_rate=min(each.error_rate for each in self.steps),
            lowest_error_bound=self.steps[-1].error_bound,
            validation=step,
            test=self.evaluation.abstaining(given.confidence, given.correct, step.threshold) if step else None,
        )

    def _notes(self) -> Iterator[str]:
        for loss, fit in self.fits.items():
            if fit.at_edge:
                cause = "hardly expects the gold answers: check the prompts" if fit.tau > 1 else "ranks them all first"
                yield (
                    f"The optimum of `{loss}` sits at the edge of the range, {TAU_RANGE[0]:g} to {TAU_RANGE[1]:g}, so "
                    f"τ = {fit.tau:g} is a limit and not a fit. The model {cause}."
                )
        correct, validation = self.saved.on(self.test).correct, self.splits.validation
        if correct.all() or not correct.any():
            yield f"Every test answer is {'right' if correct.all() else 'wrong'}, so AUROC is undefined."
        if (cut_off := self.test.cut_off[self.saved.tau]) > WORTH_A_NOTE:
            yield (
                f"{cut_off:.0%} of the samples reached `max_new_tokens`. Raise it, or show the model short answers "
                "with `num_shots`."
            )
        if (empty := self.test.empty[self.saved.tau]) > WORTH_A_NOTE:
            yield f"{empty:.0%} of the samples are empty. Check `stop` and `prompt_format`."
        if any(each.prompt.template_kwargs != validation[0].prompt.template_kwargs for each in self.splits.test):
            yield "The rows differ in `tools` or `chat_template_kwargs`. The saved calibration always uses one row's."
        if len(validation) < FEW_QUESTIONS:
            yield f"Only {len(validation)} questions chose the measure and the threshold, so both are rough."
