"""A report as files: `results.json`, the figures and a self-contained page."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.records import Record, RecordFile
from trl_coverage.core.storage import Format, write_whole
from trl_coverage.errors import as_setup_error

from .types import Report, Table

RESULTS_FILE = RecordFile("results.json", Format("trl_coverage.report", 1), Record)
PAGE_FILE = "report.html"
FIGURE_KINDS = ("png", "svg")
_WITH_INTERVAL = re.compile(r"[-+\d.]+ \[[-+\d.]+, [-+\d.]+\]")
_LONGEST_FIGURE = 14


def refuse_report_clashes(folder: Path, pictures: Sequence[str]) -> None:
    """Before the work whose report may have these pictures."""
    figures = (f"{name}.{kind}" for name in pictures for kind in FIGURE_KINDS)
    OutputFolder(folder, "report").refuse_clashes(RESULTS_FILE.name, PAGE_FILE, *figures)


@as_setup_error()
def write_report(report: Report, folder: Path) -> Path:
    """Returns the path of the page."""
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    templates.filters["worded_columns"], templates.tests["figure"] = _worded_columns, _WITH_INTERVAL.fullmatch
    page = templates.get_template("report.html").render(report=report)
    files: dict[str, str | bytes] = {
        f"{each.name}.{kind}": getattr(each, kind) for each in report.pictures for kind in FIGURE_KINDS
    }
    files |= {RESULTS_FILE.name: RESULTS_FILE.text(report.results), PAGE_FILE: page}

    output = OutputFolder(folder, "report")
    with output.locked():
        output.refuse_clashes(*files)
        with output.drafting() as draft:
            for name, content in files.items():
                write_whole(draft / name, content)
        output.remove(*(name for name in output.own() if name not in files))  # figures of an earlier report
    return folder / PAGE_FILE


def _worded_columns(table: Table) -> set[int]:
    """Those that wrap, and align to the left."""
    cells = ((at, str(cell)) for row in table.rows for at, cell in enumerate(row))
    return {at for at, cell in cells if len(cell) > _LONGEST_FIGURE and not _WITH_INTERVAL.fullmatch(cell)}
