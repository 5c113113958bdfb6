"""`trl-coverage sft`."""

from dataclasses import dataclass
from functools import partial

from trl_coverage.core.keys import key
from trl_coverage.data.columns import ColumnSpec, sft_columns
from trl_coverage.training.sft.config import CoverageSFTConfig
from trl_coverage.training.sft.trainer import CoverageSFTTrainer

from .recipe import Recipe
from .training import Job, train
from .training_data import FileArguments, HeldOut, renamed_columns


@dataclass
class SFTArguments(FileArguments):
    completion_column: str | None = key(None, "The column to use as `completion`.")


def _columns(recipe: Recipe) -> ColumnSpec:
    renamed = renamed_columns(recipe, "prompt", "completion")
    return sft_columns(renamed, recipe["dataset_text_field"], recipe["ignore_columns"] or ())


def _trainer(recipe: Recipe, args: CoverageSFTConfig, held_out: HeldOut) -> partial[CoverageSFTTrainer]:
    return partial(CoverageSFTTrainer, args=args, eval_dataset=held_out if args.do_eval or args.eval_on_start else None)


JOB = Job("sft", SFTArguments, CoverageSFTConfig, _columns, _trainer)
run = partial(train, JOB)
