"""Putting a report together, and writing it to a folder, the terminal and W&B."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from ..errors import as_setup_error
from ..storage import Format, write_whole
from . import tables
from .budget import budget_section
from .calibration import calibration_section
from .comparison import default_precision, match_precision
from .figures import draw_all
from .incoherence import incoherence_section
from .plotting import Picture
from .results import Run
from .section import Section

RESULTS = Format("trl_coverage.report", 1)
PRINTED_EXCERPTS = 3
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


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
    for key, table in [("drift/chosen", tables.final_drift), ("eval_recall", tables.final_coverage)]:
        if having := [run for run in runs if run.series(key)]:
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


@as_setup_error()
def write_report(report: Report, folder: Path) -> Path:
    """Writes `results.json`, the figures and the page, whose path it returns."""
    runs = [
        {
            "name": run.name,
            "sweep": run.sweep,
            "incoherence": run.incoherence,
            "calibration": run.calibration,
            "training": [entry for entry in run.history if "drift/chosen" in entry or "eval_recall" in entry],
        }
        for run in report.runs
    ]
    contents = {"runs": runs, "matched_precision": report.matched, "notes": report.notes}
    RESULTS.write(folder / "results.json", contents)
    for picture in report.every_picture:
        write_whole(folder / f"{picture.name}.png", picture.png)

    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html").render(report=report, tables=tables)
    write_whole(folder / "report.html", page)
    return folder / "report.html"


def print_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 160
    details = list(tables.by_temperature(*report.sweeps[0])) if len(report.sweeps) == 1 else []
    for table in [*details, *report.summary]:
        _print_table(console, table)
    if len(report.sweeps) > 1:
        console.print(_printable(tables.method(report.sweeps[0][1])), style="dim")
    for section in report.sections:
        console.print(f"\n{_printable(section.title)}", style="bold underline")
        console.print(_printable("\n".join(section.findings)))
        for table in section.tables:
            _print_table(console, table)
        if section.excerpts:
            rows = [[about, text[:200]] for about, _, text in section.excerpts[:PRINTED_EXCERPTS]]
            _print_table(console, tables.Table(section.excerpts_title, ["sample", "how it begins"], rows))
    for note in report.notes:
        console.print(f"Note: {_printable(note)}")


def _print_table(console: Console, table: tables.Table) -> None:
    drawn = RichTable(*map(_printable, table.header), box=box.SIMPLE_HEAD)
    for column in drawn.columns:
        column.overflow = "fold"
    for at, row in enumerate(table.rows):
        drawn.add_row(*map(_printable, row), style="bold" if at in table.marked else None)
    if table.title:
        console.print(f"\n{_printable(table.title)}", style="bold")
    console.print(drawn)
    if table.caption:
        console.print(_printable(table.caption), style="dim")


def log_report(report: Report, folder: Path) -> None:
    """Log a written report as a W&B run of its own."""
    import wandb  # slow to import, and optional here

    from .wandb_runs import recording

    with recording(wandb.setup().settings, "trl-coverage", folder.resolve().name) as run:
        media: dict[str, Any] = {
            p.name: wandb.Image(str(folder / f"{p.name}.png"), caption=p.caption) for p in report.every_picture
        }
        media |= {table.title: wandb.Table(columns=[*table.header], data=table.rows) for table in report.summary}
        if report.sweeps:
            media["figures"] = wandb.Table(
                columns=["run", "temperature", "figure", "value", "low", "high"],
                data=[
                    [name, point["temperature"], figure, estimate["value"], estimate["low"], estimate["high"]]
                    for name, sweep in report.sweeps
                    for point in sweep["points"]
                    for figure, estimate in point["figures"].items()
                ],
            )
        for section in report.sections:
            parts = [tables.Table("Findings", ["finding"], [[each] for each in section.findings]), *section.tables]
            if section.excerpts:
                parts.append(
                    tables.Table(section.excerpts_title, ["sample", "prompt", "text"], [*map(list, section.excerpts)])
                )
            prefix = re.sub(r"[^\w -]+", "", section.title)  # a key becomes a file name
            media |= {f"{prefix}/{each.title}": wandb.Table(columns=[*each.header], data=each.rows) for each in parts}
        run.log(media)


def _printable(text: str) -> str:
    """Text from a model or a file must not drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
