"""What every study does first: join the other ranks, and read its prompts."""

from datetime import timedelta

from accelerate import PartialState
from datasets import load_dataset

from ..data.prompts import Prompt, held_out_prompts, prompts_in_file
from ..errors import SetupError
from ..ranks import has_accelerator
from .config import StudyConfig


def join_ranks() -> PartialState:
    # Ranks can finish far apart, since their samples differ in length.
    return PartialState(cpu=not has_accelerator(), timeout=timedelta(days=1))


def read_prompts(config: StudyConfig) -> list[Prompt]:
    if config.eval_file:
        return prompts_in_file(config.eval_file, config.renamed_columns)
    try:
        rows = load_dataset(config.dataset_name, config.dataset_config, split=config.dataset_test_split)
    except (OSError, ValueError) as error:
        raise SetupError(f"The data set {config.dataset_name} cannot be loaded: {error}") from None
    return held_out_prompts(rows, config.renamed_columns)
