"""A calibration from start to end."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from accelerate import PartialState

from trl_coverage.errors import refuse
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.saved_model import SavedModel, SavedModelSampler
from trl_coverage.sampling.store import Provenance, SampleStore
from trl_coverage.studies.memo import Memo
from trl_coverage.studies.output import replacing_result, study_files, study_folder
from trl_coverage.studies.setup import join_ranks

from .abstention import abstention_steps
from .config import CalibrationConfig
from .evaluation import Evaluation
from .findings import BASELINES, Method, abstention_at, compare_measures, compare_methods, notes_on
from .fitting import fit_each_loss
from .judging import GREEDY, Judge, Judged
from .questions import Question, read_questions
from .result import CALIBRATION_FILE, STUDY_FILE, Calibration, CalibrationStudy, GradedAnswer, LossFit, NliModel
from .selection import best_loss, best_rule, brier_of, rules_of


def calibrate(config: CalibrationConfig) -> dict | None:
    """Writes `calibration.json` and `calibration_study.json`, and returns the latter on the first rank.

    See docs/calibration.md.
    """
    refuse(config.problems())
    ranks = join_ranks()
    with study_folder(config, STUDY_FILE.name, CALIBRATION_FILE.name):
        study = _calibrate(config, ranks)
    return study.as_json() if study else None


def _calibrate(config: CalibrationConfig, ranks: PartialState) -> CalibrationStudy | None:
    with ranks.main_process_first():
        model = SavedModel(config.model_name_or_path or "", config, ranks)
        (config, splits), judge = read_questions(config, model), Judge(config, ranks.device)
    # A question that is too long or unreadable must not wait for its split's turn.
    model.check([each.prompt for each in (*splits.fit, *splits.validation, *splits.test)], config.params.max_new_tokens)
    judge.check([*splits.validation, *splits.test])
    identity = model.identity(splits.prompting.as_chat)

    with closing(SampleIndex()) as index:
        drawn = Provenance(identity, config.params)
        store, memo = (
            SampleStore(config.folder, drawn, index, overwrite=config.overwrite_output_dir),
            Memo(config, ranks),
        )

        def judged(questions: list[Question], taus: list[float]) -> Judged:
            counts, prompts = dict.fromkeys([*taus, *BASELINES], config.num_samples), [q.prompt for q in questions]
            store.fill(SavedModelSampler(model, config.batch_size), prompts, counts | {GREEDY: 1})
            return judge(questions, list(counts), index, memo)

        fits = fit_each_loss(model, drawn, splits.fit, config.batch_size, memo)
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
    evaluation, rate = Evaluation([each.group for each in splits.test]), config.max_error_rate
    given = zip(splits.test, test.answers[saved.tau, saved.rule].texts, *saved.on(test), strict=True)
    study = CalibrationStudy(
        name=config.name,
        source=config.model_name_or_path,
        tau=saved.tau,
        loss=loss,
        fits={n: LossFit(**asdict(fits[n]), brier=brier_of(a), accuracy=a.correct.mean()) for n, a in by_loss.items()},
        num_questions={name: len(getattr(splits, name)) for name in ("fit", "validation", "test")},
        num_test_groups=evaluation.num_groups,
        **{name: getattr(config, name) for name in ("group_column", "num_samples", "clustering", "grader")},
        methods=compare_methods(saved, config, validation, test, evaluation),
        measures=list(compare_measures(saved.tau, validation, test, evaluation)),
        greedy_accuracy=test.greedy_correct.mean(),
        abstention=None if rate is None else abstention_at(rate, steps, saved, test, evaluation),
        answers=[
            GradedAnswer(question=q.text, aliases=q.aliases, answer=text, confidence=stated, correct=bool(right))
            for q, text, stated, right in given
        ],
        notes=[*notes_on(fits, saved, splits, test), *(judge.verifier.notes() if judge.verifier else ())],
    )
    nli = config.clustering == "entailment" and judge.nli_version
    calibration = Calibration(
        tau=saved.tau,
        **asdict(saved.rule),
        num_samples=config.num_samples,
        max_error_rate=rate,
        model_name_or_path=_findable(model.name),
        identity=identity,
        nli_model=NliModel(name=_findable(config.nli_model), version=nli) if nli else None,
        decoding=config.params.at(saved.tau),
        prompting=splits.prompting,
        question_column=config.question_column,
        chat_template_kwargs=splits.validation[0].prompt.template_kwargs,
        isotonic=saved.knots,
        thresholds=steps,
    )
    with replacing_result(config, STUDY_FILE, study, CALIBRATION_FILE.name):
        study_files(config).write(CALIBRATION_FILE.name, CALIBRATION_FILE.text(calibration))
    return study


def _findable(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name
