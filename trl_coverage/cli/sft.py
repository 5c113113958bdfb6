"""`trl-coverage sft`."""

from dataclasses import dataclass, field
from typing import Any

from trl_coverage.data.columns import ColumnSpec, sft_columns
from trl_coverage.training.sft.config import CoverageSFTConfig
from trl_coverage.training.sft.trainer import CoverageSFTTrainer

from .recipe import Recipe
from .training import Job, train
from .training_data import FileArguments, renamed_columns


@dataclass
class SFTArguments(FileArguments):
    completion_column: str | None = field(default=None, metadata={"help": "The column to use as `completion`."})


def _columns(recipe: Recipe) -> ColumnSpec:
    renamed = renamed_columns(recipe, "prompt", "completion")
    return sft_columns(renamed, recipe["dataset_text_field"], recipe["ignore_columns"] or ())


def _make_trainer(recipe: Recipe, eval_dataset: Any, **kwargs: Any) -> CoverageSFTTrainer:
    evaluates = kwargs["args"].do_eval or kwargs["args"].eval_on_start
    return CoverageSFTTrainer(eval_dataset=eval_dataset if evaluates else None, **kwargs)


JOB = Job("sft", SFTArguments, CoverageSFTConfig, _columns, _make_trainer)


def run(argv: list[str]) -> None:
    train(JOB, argv)
