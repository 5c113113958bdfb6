"""Finished runs, as a report reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from trl_coverage.core.run_files import RECORD_NAME
from trl_coverage.core.start_model import RECIPE_NAME
from trl_coverage.core.storage import read_json
from trl_coverage.core.terminal import printable
from trl_coverage.errors import SetupError
from trl_coverage.sampling.store import store_files
from trl_coverage.studies.calibration.result import STUDY_FILE, CalibrationStudy
from trl_coverage.studies.origin import PACKAGES, Origin
from trl_coverage.studies.sweep.types import SWEEP_FILE, SweepResult

from .result import COMPARISON_FILE, Comparison
from .training import History


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    sweep: SweepResult | None
    calibration: CalibrationStudy | None
    history: History
    comparison: Comparison | None = None
    origin: Origin | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)  # of a training run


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
        return Run(printable(folder.resolve().name), folder, None, None, history, comparison, comparison.origin)
    if not (study or history.drift_sets() or history.coverage_sets() or history.variety_sets()):
        raise SetupError(
            f"{folder} has nothing to report: no finished sweep ({SWEEP_FILE.name}) or calibration "
            f"({STUDY_FILE.name}), and no trainer_state.json with drift or recall. For a trained model, run "
            "`trl-coverage sweep` first. Given held-out pairs, that also measures drift."
        )
    if study:
        origin = study.origin or Origin.of_keys({_source_key(folder): study.source}, versions={})
        return Run(printable(study.name), folder, sweep, calibration, history, origin=origin)
    recipe = yaml.safe_load(path.read_bytes()) if (path := folder / RECIPE_NAME).is_file() else {}
    packages = (read_json(folder / RECORD_NAME) or {}).get("packages", {})
    origin = Origin.of_keys(recipe, {name: packages[name] for name in PACKAGES if name in packages})
    return Run(printable(folder.resolve().name), folder, None, None, history, None, origin, recipe)


def _source_key(folder: Path) -> str:
    """Of a study that recorded no origin. Only one that sampled a model has a store."""
    return "model_name_or_path" if store_files(folder) else "samples_file"
