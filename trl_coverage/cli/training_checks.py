"""The keys of a training recipe that would otherwise fail late, or do nothing in silence."""

import os
import re
from collections.abc import Iterator

import torch
from transformers import get_scheduler
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK
from transformers.utils import is_liger_kernel_available

from trl_coverage.errors import did_you_mean, missing_extra
from trl_coverage.training.callbacks.trackers import missing_trackers
from trl_coverage.training.common.arguments import launcher_says

from .recipe import Recipe

_AT_LEAST_ONE = (
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"),
    *("max_length", "lora_r"),
)
_NOT_NEGATIVE = ("learning_rate", "weight_decay", "num_train_epochs", "logging_steps", "eval_steps", "save_steps")


def training_problems(recipe: Recipe) -> Iterator[str]:
    if not recipe["model_name_or_path"]:
        yield "`model_name_or_path` is required."
    for keys, least in [(_AT_LEAST_ONE, 1), (_NOT_NEGATIVE, 0)]:
        for key in keys:
            if recipe[key] is not None and recipe[key] < least:
                yield f"`{key}` must be at least {least}; got {recipe[key]}."
    best_by = (recipe["metric_for_best_model"] or "").removeprefix("eval_")
    if re.search(r"(^|_)(precision|recall|pass_at_)", best_by) and not recipe["coverage_eval"]:
        yield f"`metric_for_best_model: {best_by}` needs `coverage_eval: true`."
    if best_by.startswith("drift/") and "drift_steps" not in recipe.defaults:
        yield f"`metric_for_best_model: {best_by}` is a figure of `dpo`."
    if recipe["use_liger_kernel"] and not is_liger_kernel_available():
        yield "`use_liger_kernel` needs liger-kernel, and TRL is retiring it. Remove the key."
    try:
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
        get_scheduler(recipe["lr_scheduler_type"], optimizer, 1, 10**9, dict(recipe["lr_scheduler_kwargs"] or {}))
    except (ValueError, TypeError) as error:
        yield f"`lr_scheduler_kwargs`: {error}"
    if recipe["do_predict"]:
        yield "`do_predict` is not supported: the training commands only train and evaluate."
    if recipe["deepspeed"] or launcher_says("DEEPSPEED"):
        yield from missing_extra("ZeRO", "deepspeed", "deepspeed")
    if isinstance(recipe["deepspeed"], str) and not os.path.isfile(recipe["deepspeed"]):
        yield f"`deepspeed`: there is no file {recipe.values.pop('deepspeed')}."
    trackers = [*INTEGRATION_TO_CALLBACK, "all", "none"]
    for name in [recipe["report_to"]] if isinstance(recipe["report_to"], str) else recipe["report_to"]:
        if name not in trackers:
            yield f"`report_to` has no tracker {name!r}.{did_you_mean(name, trackers)}"
    yield from missing_trackers(recipe["report_to"])
