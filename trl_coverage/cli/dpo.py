"""`trl-coverage dpo`."""

from dataclasses import dataclass, field
from typing import Any

from trl_coverage.compat.model_internals import load_model
from trl_coverage.data.columns import ColumnSpec, preference_columns
from trl_coverage.training.common.adapters import loading_kwargs
from trl_coverage.training.dpo.config import CalDPOConfig
from trl_coverage.training.dpo.trainer import CalDPOTrainer

from .recipe import Recipe
from .training import Job, train
from .training_data import FileArguments, renamed_columns


@dataclass
class DPOArguments(FileArguments):
    chosen_column: str | None = field(default=None, metadata={"help": "The column to use as `chosen`."})
    rejected_column: str | None = field(default=None, metadata={"help": "The column to use as `rejected`."})
    ref_model_name_or_path: str | None = field(
        default=None, metadata={"help": "A separate reference model. By default, the policy as it starts."}
    )


def _columns(recipe: Recipe) -> ColumnSpec:
    renamed = renamed_columns(recipe, "prompt", "chosen", "rejected")
    return preference_columns(renamed, recipe["reward_columns"] or (), recipe["ignore_columns"] or ())


def _make_trainer(recipe: Recipe, **kwargs: Any) -> CalDPOTrainer:
    reference = None
    if name := recipe["ref_model_name_or_path"]:
        loading = loading_kwargs(kwargs["args"], kwargs["quantization_config"])
        reference = load_model(name, **loading | {"revision": None})
    return CalDPOTrainer(ref_model=reference, **kwargs)


JOB = Job("dpo", DPOArguments, CalDPOConfig, _columns, _make_trainer)


def run(argv: list[str]) -> None:
    train(JOB, argv)
