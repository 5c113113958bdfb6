"""`trl-coverage compare`."""

from pathlib import Path

from trl_coverage.core.keys import count_problems
from trl_coverage.errors import refuse

from .catalogue import keys_named, refuse_unknown
from .help import parser_for
from .recipe_file import VARIANTS, read_recipe


def run(argv: list[str]) -> None:
    parser = parser_for(
        "compare",
        "Each run gets the same search. Any other flag, or key of the recipe, is one of `sft`, `dpo` or `sweep`, "
        "whose own help lists them. The search takes most of the time: see `--dry_run`, and lower `--num_prompts` "
        "and `--num_samples` for a first look.",
    )
    parser.add_argument("--config", type=_path, help="A YAML recipe of `sft` or `dpo`.")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="The first is the one to beat. By default, the recipe's `variants` are compared.",
    )
    parser.add_argument("--seeds", type=int, default=3, help="Default: %(default)s")
    parser.add_argument("--output_dir", type=_path, default=Path("runs/compare"), help="Default: %(default)s")
    parser.add_argument("--trainer", choices=["sft", "dpo"], help="By default it follows from the recipe.")
    parser.add_argument("--dry_run", action="store_true", help="Only check the recipe, and say what it would cost.")
    options, flags = parser.parse_known_args(argv)
    refuse([*count_problems("--seeds", options.seeds), *["Give `--vary` once."] * (len(options.vary) > 1)])
    keys = read_recipe(options.config) if options.config else {}
    varied = [each.partition("=")[0].strip().replace("-", "_") for each in options.vary if "=" in each]
    others = ("env", VARIANTS, "variant", *vars(options))
    refuse_unknown([*keys, *keys_named(flags), *varied], "compare", ["sft", "dpo", "sweep"], others)

    from .compare_plan import plan  # these take seconds
    from .compare_runs import carry_out

    planned = plan(keys, flags, next(iter(options.vary), None), options.seeds, options.output_dir, options.trainer)
    carry_out(planned, options.output_dir, options.dry_run)


def _path(text: str) -> Path:
    return Path(text).expanduser()
