"""A report in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from ..terminal import printable
from . import tables
from .report import Report

PRINTED_EXCERPTS = 3


def print_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 160
    details = list(tables.by_temperature(*report.sweeps[0])) if len(report.sweeps) == 1 else []
    for table in [*details, *report.summary]:
        _print_table(console, table)
    if len(report.sweeps) > 1:
        console.print(printable(tables.method(report.sweeps[0][1])), style="dim")
    for section in report.sections:
        console.print(f"\n{printable(section.title)}", style="bold underline")
        console.print(printable("\n".join(section.findings)))
        for table in section.tables:
            _print_table(console, table)
        if section.excerpts:
            rows = [[about, text[:200]] for about, _, text in section.excerpts[:PRINTED_EXCERPTS]]
            _print_table(console, tables.Table(section.excerpts_title, ["sample", "how it begins"], rows))
    for note in report.notes:
        console.print(f"Note: {printable(note)}")


def _print_table(console: Console, table: tables.Table) -> None:
    drawn = RichTable(*map(printable, table.header), box=box.SIMPLE_HEAD)
    for column in drawn.columns:
        column.overflow = "fold"
    for at, row in enumerate(table.rows):
        drawn.add_row(*map(printable, row), style="bold" if at in table.marked else None)
    if table.title:
        console.print(f"\n{printable(table.title)}", style="bold")
    console.print(drawn)
    if table.caption:
        console.print(printable(table.caption), style="dim")
