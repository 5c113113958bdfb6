"""A report as files: `results.json`, the figures and a self-contained page."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..errors import as_setup_error
from ..storage import Format, write_whole
from . import tables
from .report import Report

RESULTS_FILE, RESULTS = "results.json", Format("trl_coverage.report", 1)


@as_setup_error()
def write_report(report: Report, folder: Path) -> Path:
    """Returns the path of the page."""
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
    RESULTS.write(folder / RESULTS_FILE, contents)
    for picture in report.every_picture:
        write_whole(folder / f"{picture.name}.png", picture.png)

    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html").render(report=report, tables=tables)
    write_whole(folder / "report.html", page)
    return folder / "report.html"
