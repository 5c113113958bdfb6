"""Train each variant of a recipe with several seeds, search each for its best setting, and give a verdict.

Any other flag is a key of `sft`, `dpo` or `sweep`, and so may the recipe's keys be.
"""

import argparse
from pathlib import Path

from trl_coverage.core.keys import count_problems
from trl_coverage.errors import refuse


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="trl-coverage compare", description=__doc__, allow_abbrev=False)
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

    from .compare_plan import plan  # these take seconds
    from .compare_runs import carry_out
    from .recipe_file import read_recipe

    keys = read_recipe(options.config) if options.config else {}
    planned = plan(keys, flags, next(iter(options.vary), None), options.seeds, options.output_dir, options.trainer)
    carry_out(planned, options.output_dir, options.dry_run)


def _path(text: str) -> Path:
    return Path(text).expanduser()
