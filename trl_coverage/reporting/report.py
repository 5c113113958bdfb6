"""Putting a report together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from . import tables
from .budget import budget_section
from .calibration import calibration_section
from .comparison import default_precision, match_precision
from .figures import draw_all
from .incoherence import incoherence_section
from .plotting import Picture
from .results import Run
from .section import Section


@dataclass
class Report:
    runs: list[Run]
    matched: list[dict[str, Any]]
    summary: list[tables.Table]
    pictures: list[Picture]
    notes: list[str]
    sections: list[Section]

    @property
    def every_picture(self) -> list[Picture]:
        return [*self.pictures, *(each for section in self.sections for each in section.pictures)]

    @property
    def sweeps(self) -> list[tuple[str, dict[str, Any]]]:
        return [(run.name, run.sweep) for run in self.runs if run.sweep]


def build_report(runs: list[Run], precisions: Sequence[float] = ()) -> Report:
    sweeps, summary, matched, notes = [run for run in runs if run.sweep], [], [], []
    if sweeps:
        summary.append(tables.recommendations(sweeps))
    if len(sweeps) > 1 or (sweeps and precisions):
        targets = precisions or [default_precision(sweeps)]
        matched = [row for target in targets for row in match_precision(sweeps, target)]
        summary.append(tables.matched(matched))
        notes += [
            f"{run.name} does not compare with {sweeps[0].name}, and is left out of the figures: their prompts, "
            "references, scoring or sample counts differ."
            for run in sweeps
            if run.name not in {row["run"] for row in matched}
        ]
    for sets_of, table in [(Run.drift_sets, tables.final_drift), (Run.coverage_sets, tables.final_coverage)]:
        if having := [each for run in runs for each in sets_of(run)]:
            summary.append(table(having))
    own = {run.name: run.notes for run in runs if run.sweep or run.incoherence or run.calibration}
    for note in dict.fromkeys(note for each in own.values() for note in each):
        names = [name for name, each in own.items() if note in each]
        notes.append(note if len(names) == len(own) else f"{', '.join(names)}: {note}")
    return Report(runs, matched, summary, draw_all(runs), notes, list(_sections(runs)))


def _sections(runs: list[Run]) -> Iterator[Section]:
    for number, run in enumerate(runs, start=1):
        title, stem = f"{run.name}: ", f"run{number}_" if len(runs) > 1 else ""
        if by_budget := (run.sweep or {}).get("by_budget"):
            yield budget_section(title, stem, by_budget)
        if run.incoherence:
            yield incoherence_section(title, stem, run.incoherence)
        if run.calibration:
            yield calibration_section(title, stem, run.calibration)
