"""The calibration file: all that it takes to answer as the test split was answered."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...storage import Format
from ..output import study_files
from ..subject import Subject
from .config import CalibrationConfig
from .findings import Method
from .judging import Judge
from .questions import Splits

CALIBRATION_FILE, CALIBRATION = "calibration.json", Format("trl_coverage.calibration", 1)


def describe(
    config: CalibrationConfig, subject: Subject, judge: Judge, splits: Splits, saved: Method, steps: Any
) -> dict[str, Any]:
    nli = {"name": _findable(config.nli_model), "version": judge.nli_version}
    return {
        "tau": saved.tau,
        **asdict(saved.rule),
        "num_samples": config.num_samples,
        "max_error_rate": config.max_error_rate,
        "model_name_or_path": _findable(subject.name),
        "identity": subject.identity,
        "nli_model": nli if config.clustering == "entailment" else None,
        "decoding": asdict(config.decoding),
        "prompting": asdict(splits.prompting),
        "question_column": config.question_column,
        "chat_template_kwargs": splits.validation[0].prompt.template_kwargs,
        "isotonic": saved.knots,
        "thresholds": steps,
    }


def save_calibration(config: CalibrationConfig, calibration: dict[str, Any]) -> None:
    study_files(config).write(CALIBRATION_FILE, CALIBRATION.text(calibration))


def _findable(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name
