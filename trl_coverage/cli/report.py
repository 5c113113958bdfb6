"""`trl-coverage report`."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from trl_coverage.errors import SetupError, refuse
from trl_coverage.report.to_folder import write_report
from trl_coverage.report.to_terminal import print_report
from trl_coverage.report.to_wandb import log_report
from trl_coverage.report.wandb_place import place_of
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
    config = {"runs": options.runs, "precision": options.precision}
    present(
        options.runs, folder, precisions=options.precision, for_wandb=config if options.report_to == "wandb" else None
    )


def present(
    folders: Sequence[Path],
    folder: Path,
    advice: str = "",
    precisions: Sequence[float] = (),
    for_wandb: Mapping[str, object] | None = None,
) -> None:
    """Write the report of these runs to `folder`, and print it. Given a config `for_wandb`, log it there too."""
    runs = read_runs(folders)
    report = build_report(runs, precisions)
    page = write_report(report, folder)
    print_report(report)
    print(f"{advice}Report: {page}")
    if for_wandb is not None:
        models = [Path(study.source) for run in runs if (study := run.sweep or run.calibration) and study.source]
        log_report(report, folder, place_of([*folders, *models]), for_wandb)
