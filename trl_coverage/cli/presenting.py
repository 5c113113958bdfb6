"""Ending a command with the report of its runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from trl_coverage.report.to_folder import write_report
from trl_coverage.report.to_terminal import print_report
from trl_coverage.report.to_wandb import log_report
from trl_coverage.report.wandb_place import place_of
from trl_coverage.studies.compare.report import build_report
from trl_coverage.studies.compare.runs import read_runs


def present(
    folders: Sequence[Path],
    folder: Path,
    wrote: str = "",
    precisions: Sequence[float] = (),
    for_wandb: Mapping[str, object] | None = None,
) -> None:
    """Write the report of these runs to `folder`, and print it. Given a config `for_wandb`, log it there too.

    `wrote` names what else the command has put there.
    """
    runs = read_runs(folders)
    report = build_report(runs, precisions)
    page = write_report(report, folder)
    if for_wandb is not None:  # first, so that the terminal ends with what to do
        models = [Path(study.source) for run in runs if (study := run.sweep or run.calibration) and study.source]
        log_report(report, folder, place_of([*folders, *models]), for_wandb)
    print_report(report, page, wrote)
