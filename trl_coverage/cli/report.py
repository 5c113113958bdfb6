"""`trl-coverage report`."""

from pathlib import Path

from trl_coverage.errors import SetupError, refuse

from .help import parser_for


def run(argv: list[str]) -> None:
    parser = parser_for("report", "The first is the one to beat.")
    parser.add_argument("runs", metavar="RUN", nargs="+", type=Path, help="The `output_dir` of a study or a trainer.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/report"), help="Default: %(default)s")
    parser.add_argument(
        "--precision",
        type=float,
        nargs="+",
        default=[],
        help="Precisions, from 0 to 1, at which to compare recall. Default: the first run's floor, or else "
        "its precision at its recommended temperature.",
    )
    parser.add_argument("--report_to", choices=["none", "wandb"], default="none", help="Also log the report to W&B.")
    options = parser.parse_args(argv)
    refuse(f"`--precision` is a share, from 0 to 1; got {each:g}." for each in options.precision if not 0 <= each <= 1)

    from trl_coverage.studies.output import RUN_FILES  # these take seconds

    from .presenting import present

    folder, runs = options.output_dir, [each.resolve() for each in options.runs]
    if any((folder / name).exists() for name in RUN_FILES) and runs != [folder.resolve()]:
        raise SetupError(f"{folder} holds a run, whose own report this would replace. Choose another `--output_dir`.")
    config = {"runs": options.runs, "precision": options.precision}
    present(
        options.runs, folder, precisions=options.precision, for_wandb=config if options.report_to == "wandb" else None
    )
