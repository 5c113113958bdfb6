"""`trl-coverage export`."""

from pathlib import Path

from .help import parser_for


def run(argv: list[str]) -> None:
    parser = parser_for("export", "Plain transformers loads the folder.")
    parser.add_argument("source", metavar="SWEEP_OR_RUN", help="The `output_dir` of a sweep or of a trainer.")
    parser.add_argument("--output_dir", type=lambda text: Path(text).expanduser(), required=True)
    parser.add_argument(
        "--dtype",
        choices=["bfloat16", "float16", "float32"],
        help="By default one that holds the weights exactly, which for a merged adapter is float32.",
    )
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Replace an earlier export in that folder.")
    parser.add_argument("--trust_remote_code", action="store_true", help="Allow the model's own code to run.")
    options = parser.parse_args(argv)

    from trl_coverage.studies.export.run import ExportOptions, export  # which takes seconds

    export(ExportOptions(**vars(options)))
