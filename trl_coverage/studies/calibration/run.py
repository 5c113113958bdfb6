"""A calibration from start to end."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from accelerate import PartialState

from ...errors import refuse
from ...reporting.results import STUDY, STUDY_FILE
from ...sampling.index import SampleIndex
from ..drawing import Drawing
from ..memo import Memo
from ..output import replacing_result, study_folder
from ..setup import join_ranks
from ..subject import Subject
from .abstention import Step, abstention_steps, threshold_for
from .config import CalibrationConfig
from .evaluation import Evaluation
from .findings import BASELINES, Method, compare_measures, compare_methods, notes_on
from .fitting import fit_each_loss
from .judging import GREEDY, Judge, Judged
from .questions import Question, Splits, read_questions
from .saving import describe, save_calibration
from .selection import best_loss, best_rule, brier_of, rules_of


def calibrate(config: CalibrationConfig) -> dict[str, Any] | None:
    """Writes `calibration.json` and `calibration_study.json`, and returns the latter on the first rank.

    See docs/calibration.md.
    """
    refuse(config.problems())
    ranks = join_ranks()
    with study_folder(config, STUDY_FILE, ranks):
        return _calibrate(config, ranks)


def _calibrate(config: CalibrationConfig, ranks: PartialState) -> dict[str, Any] | None:
    with ranks.main_process_first():
        config, splits = read_questions(config)
        subject, judge = Subject(config, splits.prompting.as_chat, ranks), Judge(config, ranks.device)
    judge.check([*splits.validation, *splits.test])
    for question in (*splits.fit, *splits.validation, *splits.test):
        subject.encode(question.prompt)  # one that is too long must not wait for its split's turn

    with closing(SampleIndex()) as index:
        drawing, memo = Drawing(config, subject, index, ranks), Memo(config, ranks)

        def judged(questions: list[Question], taus: list[float]) -> Judged:
            counts = dict.fromkeys([*taus, *BASELINES], config.num_samples)
            drawing.fill([each.prompt for each in questions], counts | {GREEDY: 1})
            return judge(questions, list(counts), index, memo)

        fits = fit_each_loss(subject, splits.fit, memo)
        fits = {loss: fit for loss, fit in fits.items() if config.fit_loss in (None, loss)}
        validation = judged(splits.validation, [fit.tau for fit in fits.values()])
        by_loss = {
            loss: validation.answers[fit.tau, best_rule(validation, fit.tau, config.measure)]
            for loss, fit in fits.items()
        }
        loss = best_loss(by_loss)
        test = judged(splits.test, [fits[loss].tau])
    if not ranks.is_main_process:
        return None

    saved = Method.chosen_on(validation, "fitted", fits[loss].tau, config.measure, config.isotonic)
    answers, groups = validation.answers[saved.tau, saved.rule], [each.group for each in splits.validation]
    candidates = len(fits) * len(rules_of(config.measure))
    steps = abstention_steps(answers.confidence, answers.correct, groups, candidates, saved.knots)
    study = {
        "name": config.name,
        "source": config.model_name_or_path,
        "tau": saved.tau,
        "loss": loss,
        "fits": {
            name: asdict(fits[name]) | {"brier": brier_of(each), "accuracy": float(each.correct.mean())}
            for name, each in by_loss.items()
        },
        **_test_results(config, splits, saved, steps, validation, test),
        "notes": [*notes_on(fits, saved, splits, test), *(judge.verifier.notes() if judge.verifier else ())],
    }
    calibration = describe(config, subject, judge, splits, saved, list(map(asdict, steps)))
    with replacing_result(config, STUDY_FILE, STUDY, study):
        save_calibration(config, calibration)
    return study


def _test_results(
    config: CalibrationConfig, splits: Splits, saved: Method, steps: list[Step], validation: Judged, test: Judged
) -> dict[str, Any]:
    evaluation, (confidence, correct) = Evaluation([each.group for each in splits.test]), saved.on(test)
    abstention = None
    if config.max_error_rate is not None:
        step = threshold_for(steps, config.max_error_rate)
        abstention = {
            "max_error_rate": config.max_error_rate,
            "lowest_error_rate": min(each.error_rate for each in steps),
            "lowest_error_bound": steps[-1].error_bound,
            "validation": step and asdict(step),
            "test": step and evaluation.abstaining(confidence, correct, step.threshold),
        }
    given = zip(splits.test, test.answers[saved.tau, saved.rule].texts, confidence, correct, strict=True)
    return {
        "num_questions": {name: len(getattr(splits, name)) for name in ("fit", "validation", "test")},
        "num_test_groups": evaluation.num_groups,
        **{name: getattr(config, name) for name in ("group_column", "num_samples", "clustering", "grader")},
        "methods": compare_methods(saved, config, validation, test, evaluation),
        "measures": list(compare_measures(saved.tau, validation, test, evaluation)),
        "greedy_accuracy": float(test.greedy_correct.mean()),
        "abstention": abstention,
        "answers": [
            {"question": q.text, "aliases": q.aliases, "answer": text, "confidence": float(c), "correct": bool(right)}
            for q, text, c, right in given
        ],
    }
