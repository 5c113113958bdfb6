"""A calibration from start to end."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from accelerate import PartialState
from pydantic import JsonValue

from trl_coverage.errors import refuse
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.saved_model import SavedModel, SavedModelSampler
from trl_coverage.sampling.store import Provenance, SampleStore
from trl_coverage.studies.memo import Memo
from trl_coverage.studies.origin import Origin
from trl_coverage.studies.output import replacing_result, study_files, study_folder
from trl_coverage.studies.setup import join_ranks

from .config import CalibrationConfig
from .findings import BASELINES, Findings
from .fitting import fit_each_loss
from .judging import GREEDY, Judge, Judged
from .questions import Question, read_questions
from .result import CALIBRATION_FILE, STUDY_FILE, Calibration, CalibrationStudy, NliModel
from .selection import best_loss, validate


def calibrate(config: CalibrationConfig) -> dict[str, JsonValue] | None:
    """Writes `calibration.json` and `calibration_study.json`, and returns the latter on the first rank.

    See docs/how-to/calibrate.md.
    """
    refuse(config.problems())
    ranks = join_ranks()
    with study_folder(config, STUDY_FILE.name, CALIBRATION_FILE.name):
        study = _calibrate(config, ranks)
    return study.as_json() if study else None


def _calibrate(config: CalibrationConfig, ranks: PartialState) -> CalibrationStudy | None:
    origin = Origin.of_study(config)
    with ranks.main_process_first():
        model = SavedModel(config.model_name_or_path or "", config, ranks)
        (config, splits), judge = read_questions(config, model), Judge(config, ranks.device)
    # A question that is too long or unreadable must not wait for its split's turn.
    model.check([each.prompt for each in splits], config.params.max_new_tokens)
    judge.check([*splits.validation, *splits.test])
    identity = model.identity(splits.prompting.as_chat)

    with closing(SampleIndex()) as index:
        drawn = Provenance(identity, config.params)
        store = SampleStore(config.folder, drawn, index, overwrite=config.overwrite_output_dir)
        memo = Memo(config, ranks)

        def judged(questions: list[Question], taus: list[float]) -> Judged:
            counts, prompts = dict.fromkeys([*taus, *BASELINES], config.num_samples), [q.prompt for q in questions]
            store.fill(SavedModelSampler(model, config.batch_size), prompts, counts | {GREEDY: 1})
            return judge(questions, list(counts), index, memo)

        fitted = fit_each_loss(model, drawn, splits.fit, config.batch_size, memo)
        fitted = {loss: fit for loss, fit in fitted.items() if config.fit_loss in (None, loss)}
        validation = judged(splits.validation, [fit.tau for fit in fitted.values()])
        fits = {loss: validate(fit, validation, config.measure) for loss, fit in fitted.items()}
        loss = best_loss(fits)
        test = judged(splits.test, [fits[loss].tau])
    if not ranks.is_main_process:
        return None

    findings = Findings(config, splits, fits, loss, validation, test)
    study, saved = findings.study(judge.notes()), findings.saved
    study.origin = origin
    nli = config.clustering == "entailment" and judge.nli_version
    calibration = Calibration(
        tau=saved.tau,
        **asdict(saved.rule),
        num_samples=config.num_samples,
        max_error_rate=config.max_error_rate,
        model_name_or_path=_findable(model.name),
        identity=identity,
        nli_model=NliModel(name=_findable(config.nli_model), version=nli) if nli else None,
        decoding=config.params.at(saved.tau),
        prompting=splits.prompting,
        question_column=config.question_column,
        chat_template_kwargs=splits.validation[0].prompt.template_kwargs,
        isotonic=saved.knots,
        thresholds=findings.steps,
    )
    with replacing_result(study_files(config), config.overwrite_output_dir, STUDY_FILE, study, CALIBRATION_FILE.name):
        study_files(config).write(CALIBRATION_FILE.name, CALIBRATION_FILE.text(calibration))
    return study


def _findable(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name
