"""Studies' results and training logs, as a report reads them."""

import re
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
_OTHER_RECALL = re.compile("(.*?)(?:pooled|ideal|human|like_for_like)_")  # what else a set logs, after its name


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

    def drift_sets(self) -> list["Run"]:
        """One for each set that was probed, with the keys of an unnamed one. Pooled, a fall in one set would hide."""
        named = [prefix for prefix in self._between("drift/", "chosen") if prefix.endswith("/")]
        return self._sets("drift/", named or [""] * bool(self.series("drift/chosen")))

    def coverage_sets(self) -> list["Run"]:
        """Likewise for precision and recall."""
        found = [each for each in self._between("eval_", "recall") if self.series(f"eval_{each}precision")]
        others = [each for each in found if (match := _OTHER_RECALL.fullmatch(each)) and match[1] in found]
        return self._sets("eval_", [each for each in found if each not in others])

    def measured_in_training(self) -> list[dict[str, Any]]:
        keys = {"drift/chosen", *(f"eval_{each}recall" for each in self._between("eval_", "recall"))}
        return [entry for entry in self.history if keys & entry.keys()]

    def _between(self, start: str, end: str) -> list[str]:
        keys = dict.fromkeys(key for entry in self.history for key in entry)
        return [key[len(start) : -len(end)] for key in keys if key.startswith(start) and key.endswith(end)]

    def _sets(self, start: str, prefixes: Sequence[str]) -> list["Run"]:
        def of(prefix: str) -> Run:
            own = start + prefix
            history = [
                {"step": entry["step"]} | {start + key[len(own) :]: entry[key] for key in entry if key.startswith(own)}
                for entry in self.history
            ]
            return Run(f"{self.name} ({printable(prefix[:-1])})" if prefix else self.name, None, history)

        return list(map(of, prefixes))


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
    if not (found or run.drift_sets() or run.coverage_sets()):
        raise SetupError(
            f"{folder} has nothing to report: no finished sweep ({SWEEP_FILE}) or calibration ({STUDY_FILE}), and no "
            "trainer_state.json with drift or recall. For a trained model, run `trl-coverage sweep` first."
        )
    return run
