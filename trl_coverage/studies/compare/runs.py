"""Finished runs, as a report reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trl_coverage.core.terminal import printable
from trl_coverage.errors import SetupError
from trl_coverage.studies.calibration.result import STUDY_FILE, CalibrationStudy
from trl_coverage.studies.sweep.types import SWEEP_FILE, SweepResult

from .result import COMPARISON_FILE, Comparison
from .training import History


@dataclass(frozen=True)
class Run:
    name: str
    sweep: SweepResult | None
    calibration: CalibrationStudy | None
    history: History
    comparison: Comparison | None = None


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Runs that would share a name are called by their paths."""
    runs = [_read_run(folder) for folder in folders]
    names = [run.name for run in runs]
    return [
        run if names.count(run.name) == 1 else replace(run, name=printable(str(folder)))
        for run, folder in zip(runs, folders, strict=True)
    ]


def _read_run(folder: Path) -> Run:
    sweep, calibration = SWEEP_FILE.read(folder / SWEEP_FILE.name), STUDY_FILE.read(folder / STUDY_FILE.name)
    history, study = History.read(folder), sweep or calibration
    if comparison := COMPARISON_FILE.read(folder / COMPARISON_FILE.name):
        return Run(printable(folder.resolve().name), None, None, history, comparison)
    if not (study or history.drift_sets() or history.coverage_sets() or history.variety_sets()):
        raise SetupError(
            f"{folder} has nothing to report: no finished sweep ({SWEEP_FILE.name}) or calibration "
            f"({STUDY_FILE.name}), and no trainer_state.json with drift or recall. For a trained model, run "
            "`trl-coverage sweep` first."
        )
    return Run(printable(study.name if study else folder.resolve().name), sweep, calibration, history)
