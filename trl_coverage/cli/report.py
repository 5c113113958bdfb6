"""`trl-coverage report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from trl_coverage.errors import SetupError, refuse
from trl_coverage.report.to_folder import write_report
from trl_coverage.report.to_terminal import print_report
from trl_coverage.studies.compare.report import build_report
from trl_coverage.studies.compare.runs import read_runs
from trl_coverage.studies.output import RUN_FILES


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="trl-coverage report", description="Compare runs. The first is the baseline.")
    parser.add_argument("runs", metavar="RUN", nargs="+", type=Path, help="The `output_dir` of a study or a trainer.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/report"), help="Default: %(default)s")
    parser.add_argument(
        "--precision",
        type=float,
        nargs="+",
        default=[],
        help="Precisions, from 0 to 1, at which to compare recall. Default: the baseline's floor, or else "
        "its precision where it has most recall.",
    )
    parser.add_argument("--report_to", choices=["none", "wandb"], default="none", help="Also log the report to W&B.")
    options = parser.parse_args(argv)
    refuse(f"`--precision` is a share, from 0 to 1; got {each:g}." for each in options.precision if not 0 <= each <= 1)
    folder, runs = options.output_dir, [each.resolve() for each in options.runs]
    if any((folder / name).exists() for name in RUN_FILES) and runs != [folder.resolve()]:
        raise SetupError(f"{folder} holds a run, whose own report this would replace. Choose another `--output_dir`.")
    present(options.runs, folder, precisions=options.precision, report_to=options.report_to)


def present(
    runs: Sequence[Path], folder: Path, advice: str = "", precisions: Sequence[float] = (), report_to: str = "none"
) -> None:
    """Write the report of these runs to `folder`, and print it."""
    report = build_report(read_runs(runs), precisions)
    page = write_report(report, folder)
    print_report(report)
    print(f"{advice}Report: {page}")
    if report_to == "wandb":
        from trl_coverage.report.to_wandb import log_report  # which imports TRL

        log_report(report, folder)
