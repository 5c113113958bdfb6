"""`trl-coverage demo`: train on the multiplication task, branch into three objectives, sweep each and compare."""

from pathlib import Path

from trl_coverage.core.keys import count_problems
from trl_coverage.errors import SetupError, refuse

from .help import parser_for


def run(argv: list[str]) -> None:
    parser = parser_for("demo")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/demo"), help="Default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="Seeds the data, the weights and the samples.")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Replace a finished demo in that folder.")
    options = parser.parse_args(argv)
    refuse(count_problems("--seed", options.seed, least=0))
    if (options.output_dir / "report.html").exists() and not options.overwrite_output_dir:
        raise SetupError(
            f"{options.output_dir} holds a finished run: open its report.html. To run again, choose another "
            "`--output_dir`, or add `--overwrite_output_dir`."
        )

    from trl_coverage.demo.run import Size, demonstrate  # which takes seconds

    demonstrate(options.output_dir, options.seed, Size())
