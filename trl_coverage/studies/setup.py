"""What every study does first: join the other ranks, and read its prompts."""

from datetime import timedelta

from accelerate import PartialState

from trl_coverage.core.ranks import has_accelerator
from trl_coverage.data.prompts import Prompt, prompts_in_dataset, prompts_in_file

from .config import StudyConfig


def join_ranks() -> PartialState:
    # Ranks can finish far apart, since their samples differ in length.
    return PartialState(cpu=not has_accelerator(), timeout=timedelta(days=1))


def read_prompts(config: StudyConfig) -> list[Prompt]:
    if config.eval_file:
        return prompts_in_file(config.eval_file, config.renamed_columns)
    return prompts_in_dataset(
        config.dataset_name or "", config.dataset_config, config.dataset_test_split, config.renamed_columns
    )
