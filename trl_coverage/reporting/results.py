"""Studies' results and training logs, as a report reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import SetupError
from ..storage import Format, read_json
from ..terminal import printable

SWEEP_FILE, SWEEP = "sweep.json", Format("trl_coverage.sweep", 1)
STUDY_FILE, STUDY = "calibration_study.json", Format("trl_coverage.calibration_study", 1)
RUN_FILES = (SWEEP_FILE, STUDY_FILE, "trainer_state.json", "run.json")  # each marks a folder as some run's


@dataclass(frozen=True)
class Run:
    name: str
    sweep: dict[str, Any] | None  # one that was scored
    history: list[dict[str, Any]]  # what training logged
    incoherence: dict[str, Any] | None = None
    notes: Sequence[str] = ()
    calibration: dict[str, Any] | None = None

    def series(self, key: str) -> dict[int, float]:
        return {entry["step"]: entry[key] for entry in self.history if key in entry}


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Runs that would share a name are called by their paths."""
    runs = [_read_run(folder) for folder in folders]
    names = [run.name for run in runs]
    return [
        run if names.count(run.name) == 1 else replace(run, name=printable(str(folder)))
        for run, folder in zip(runs, folders, strict=True)
    ]


def _read_run(folder: Path) -> Run:
    sweep, calibration = SWEEP.read(folder / SWEEP_FILE) or {}, STUDY.read(folder / STUDY_FILE)
    history, found = (read_json(folder / "trainer_state.json") or {}).get("log_history", []), sweep or calibration or {}
    name, incoherence = printable(found.get("name", folder.resolve().name)), sweep.pop("incoherence", None)
    run = Run(name, sweep if "points" in sweep else None, history, incoherence, found.get("notes", ()), calibration)
    if not (found or run.series("drift/chosen") or run.series("eval_recall")):
        raise SetupError(
            f"{folder} has nothing to report: no finished sweep ({SWEEP_FILE}) or calibration ({STUDY_FILE}), and no "
            "trainer_state.json with drift or recall. For a trained model, run `trl-coverage sweep` first."
        )
    return run
