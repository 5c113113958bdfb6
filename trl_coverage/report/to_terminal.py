"""A report in the terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from trl_coverage.core.terminal import printable

from .steps import steps_in_words
from .types import Report, Section, Table

PRINTED_EXCERPTS = 3


def print_report(report: Report, page: Path, wrote: str = "") -> None:
    """The conclusions come first, and again last, where a terminal leaves its reader."""
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 160
    _print_conclusions(console, report)
    for source in report.sources:
        facts = "; ".join(f"{name}: {fact}" for name, fact in source.facts.items())
        console.print(printable(f"{source.run} ({facts})"), style="dim")
    for section in report.opening:
        _print_section(console, section)
    if len(report.details) == 1:
        console.print(f"\n{printable(report.details[0].title)}", style="bold")
    for table in [*(report.details[0].tables if len(report.details) == 1 else ()), *report.summary.tables]:
        _print_table(console, table)
    if len(report.details) > 1:
        console.print(printable(report.method), style="dim")
    for section in (each for each in report.sections if not each.headline):
        _print_section(console, section)
    for note in report.notes:
        console.print(f"Note: {printable(note)}")
    _print_conclusions(console, report)
    figures = " and its figures" * bool(report.pictures)
    written = f"Wrote to {page.parent}: {wrote + ', ' * bool(wrote)}the report{figures}.\nReport: {page}"
    console.print(f"\n{printable(written)}", soft_wrap=True)
    if report.next_steps:
        console.print(f"\n{steps_in_words(report.next_steps)}", soft_wrap=True)


def _print_conclusions(console: Console, report: Report) -> None:
    console.print(printable("\n".join(["", *report.conclusions])), style="bold", soft_wrap=True)


def _print_section(console: Console, section: Section) -> None:
    console.print(f"\n{printable(section.title)}", style="bold underline")
    console.print(printable("\n".join(section.findings)))
    for table in section.tables:
        _print_table(console, table)
    if section.excerpts:
        rows = [[about, text[:200]] for about, _, text in section.excerpts[:PRINTED_EXCERPTS]]
        _print_table(console, Table(section.excerpts_title, ["sample", "how it begins"], rows))


def _print_table(console: Console, table: Table) -> None:
    drawn = RichTable(*map(printable, table.header), box=box.SIMPLE_HEAD)
    for column in drawn.columns:
        column.overflow = "fold"
    for at, row in enumerate(table.rows):
        drawn.add_row(*(printable(str(cell)) for cell in row), style="bold" if at in table.marked else None)
    if table.title:
        console.print(f"\n{printable(table.title)}", style="bold")
    console.print(drawn)
    if table.caption:
        console.print(printable(table.caption), style="dim")
