"""A report as files: `results.json`, the figures and a self-contained page."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.records import Record, RecordFile
from trl_coverage.core.storage import Format, write_whole
from trl_coverage.errors import as_setup_error

from .types import Report

RESULTS_FILE = RecordFile("results.json", Format("trl_coverage.report", 1), Record)
PAGE_FILE = "report.html"


def refuse_report_clashes(folder: Path, pictures: Sequence[str]) -> None:
    """Before the work whose report may have these pictures."""
    OutputFolder(folder, "report").refuse_clashes(RESULTS_FILE.name, PAGE_FILE, *(f"{name}.png" for name in pictures))


@as_setup_error()
def write_report(report: Report, folder: Path) -> Path:
    """Returns the path of the page."""
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html").render(report=report)
    files: dict[str, str | bytes] = {f"{picture.name}.png": picture.png for picture in report.pictures}
    files |= {RESULTS_FILE.name: RESULTS_FILE.text(report.results), PAGE_FILE: page}

    output = OutputFolder(folder, "report")
    with output.locked():
        output.refuse_clashes(*files)
        with output.drafting() as draft:
            for name, content in files.items():
                write_whole(draft / name, content)
        output.remove(*(name for name in output.own() if name not in files))  # figures of an earlier report
    return folder / PAGE_FILE
