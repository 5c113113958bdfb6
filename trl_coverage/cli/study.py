"""What `sweep` and `calibrate` share: read the recipe, and present the result."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from accelerate import PartialState

from trl_coverage.core.ranks import held_by_first_rank, on_first_rank
from trl_coverage.errors import refuse
from trl_coverage.report.to_folder import refuse_report_clashes
from trl_coverage.studies.config import StudyConfig
from trl_coverage.studies.output import study_files
from trl_coverage.studies.setup import join_ranks

from .presenting import present
from .recipe import parse_recipe

Config = TypeVar("Config", bound=StudyConfig)


def read_study_recipe(command: str, kind: type[Config], argv: list[str]) -> Config:
    recipe = parse_recipe(command, [kind], argv)
    recipe.let_flag_replace({"eval_file": (), "dataset_name": ("dataset_config", "dataset_test_split")})
    config = recipe.build(kind)
    refuse([*recipe.problems, *config.problems()])
    return config


def run_study(config: Config, pictures: Sequence[str], study: Callable[[Config], object], wrote: str) -> None:
    """On every rank. `study` returns None on a rank that has no result."""
    join_ranks()
    with held_by_first_rank(study_files(config).locked()):
        on_first_rank(lambda: refuse_report_clashes(config.folder, pictures))
        if study(config) is not None:
            present(
                [config.folder], config.folder, wrote, for_wandb=vars(config) if config.report_to == "wandb" else None
            )
    PartialState().destroy_process_group()
