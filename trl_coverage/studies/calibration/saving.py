"""The calibration file: all that it takes to answer as the test split was answered."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...errors import SetupError
from ...storage import Format, write_whole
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


def save_calibration(config: CalibrationConfig, calibration: dict[str, Any]) -> Iterator[str]:
    """In `output_dir`, and in the model's folder if it has one. Yields a note if that copy is not made."""
    path, beside = config.folder / CALIBRATION_FILE, Path(config.model_name_or_path or "", CALIBRATION_FILE)
    ours = [CALIBRATION.read(each) for each in (path, *config.folder.glob(f"earlier/*/{CALIBRATION_FILE}"))]
    CALIBRATION.write(path, calibration)
    if not beside.parent.is_dir():
        return
    try:
        other = None if config.overwrite_output_dir else CALIBRATION.read(beside)
        holds = other and all(other["identity"][part] == calibration["identity"][part] for part in ("model", "adapter"))
        if holds and other not in [*ours, CALIBRATION.read(path)]:
            yield f"{beside} is another run's, and was kept. To use this calibration, load {path} or copy it there."
        else:
            write_whole(beside, path.read_bytes())
    except (OSError, SetupError) as error:
        yield f"The calibration was not copied beside the model ({error}). Load it from {path}."


def _findable(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name
