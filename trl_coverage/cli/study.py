"""What `sweep` and `calibrate` share: read the recipe, and present the result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from trl_coverage.core.ranks import held_by_first_rank, on_first_rank
from trl_coverage.errors import refuse
from trl_coverage.report.to_folder import refuse_report_clashes, write_report
from trl_coverage.report.to_terminal import print_report
from trl_coverage.report.to_wandb import log_report
from trl_coverage.studies.compare.report import build_report
from trl_coverage.studies.compare.runs import read_runs
from trl_coverage.studies.config import StudyConfig
from trl_coverage.studies.output import study_files
from trl_coverage.studies.setup import join_ranks

from .recipe import parse_recipe

Config = TypeVar("Config", bound=StudyConfig)


def read_study_recipe(command: str, kind: type[Config], argv: list[str]) -> Config:
    recipe = parse_recipe(command, [kind], argv)
    recipe.let_flag_replace({"eval_file": (), "dataset_name": ("dataset_config", "dataset_test_split")})
    config = recipe.build(kind)
    refuse([*recipe.problems, *config.problems()])
    return config


@contextmanager
def folder_for_report(config: StudyConfig, pictures: Sequence[str]) -> Iterator[None]:
    """Around a study and its report, on every rank."""
    join_ranks()
    with held_by_first_rank(study_files(config).locked()):
        on_first_rank(lambda: refuse_report_clashes(config.folder, pictures))
        yield


def present(config: StudyConfig, advice: str) -> None:
    report = build_report(read_runs([config.folder]))
    page = write_report(report, config.folder)
    print_report(report)
    print(f"{advice}Report: {page}")
    if config.report_to == "wandb":
        log_report(report, config.folder)
