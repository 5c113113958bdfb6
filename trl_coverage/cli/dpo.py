"""`trl-coverage dpo`."""

from dataclasses import dataclass
from functools import partial

from trl import ModelConfig, get_quantization_config

from trl_coverage.compat.first_rank_loading import loading_on_first_rank
from trl_coverage.compat.model_internals import load_model
from trl_coverage.core.keys import key
from trl_coverage.data.columns import ColumnSpec, preference_columns
from trl_coverage.training.common.adapters import loading_kwargs
from trl_coverage.training.dpo.config import CalDPOConfig
from trl_coverage.training.dpo.trainer import CalDPOTrainer

from .recipe import Recipe
from .training import Job, train
from .training_data import FileArguments, HeldOut, renamed_columns


@dataclass
class DPOArguments(FileArguments):
    chosen_column: str | None = key(None, "The column to use as `chosen`.")
    rejected_column: str | None = key(None, "The column to use as `rejected`.")
    ref_model_name_or_path: str | None = key(None, "A separate reference model. By default, the policy as it starts.")


def _columns(recipe: Recipe) -> ColumnSpec:
    renamed = renamed_columns(recipe, "prompt", "chosen", "rejected")
    return preference_columns(renamed, recipe["reward_columns"] or (), recipe["ignore_columns"] or ())


def _trainer(recipe: Recipe, args: CalDPOConfig, held_out: HeldOut) -> partial[CalDPOTrainer]:
    reference = None
    if name := recipe["ref_model_name_or_path"]:
        loading = loading_kwargs(args, get_quantization_config(recipe.build(ModelConfig)))
        with loading_on_first_rank(args):
            reference = load_model(name, **loading | {"revision": None})
    return partial(CalDPOTrainer, ref_model=reference, args=args, eval_dataset=held_out)


JOB = Job("dpo", DPOArguments, CalDPOConfig, _columns, _trainer)
run = partial(train, JOB)
