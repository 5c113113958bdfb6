"""What `sft` and `dpo` share: check the recipe, load the data, train, and save."""

import os
import re
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import get_scheduler
from transformers.integrations import WandbCallback
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK
from transformers.utils import is_liger_kernel_available
from trl import DatasetMixtureConfig, ModelConfig, ScriptArguments, get_peft_config, get_quantization_config

from trl_coverage.compat.model_internals import leave_out_of_ddp
from trl_coverage.compat.swapping import swapped
from trl_coverage.core.ranks import has_accelerator, held_by_first_rank
from trl_coverage.core.run_files import RECIPE_NAME
from trl_coverage.core.signals import deferring_signals
from trl_coverage.data.columns import ColumnSpec
from trl_coverage.errors import SetupError, as_setup_error, did_you_mean, missing_extra, refuse
from trl_coverage.report.wandb_runs import recording
from trl_coverage.training.callbacks.coverage_meter import CoverageMeter
from trl_coverage.training.callbacks.precision_recall import PrecisionRecallCallback
from trl_coverage.training.callbacks.trackers import missing_trackers
from trl_coverage.training.common.arguments import cpu_defaults, launcher_says

from .recipe import Recipe, parse_recipe
from .run_folder import RunFolder, output_of
from .run_inputs import inputs_of
from .training_data import SOURCES, coverage_prompts, load_splits, source_problems
from .training_model import check_chat_template, inspect_model, model_init_kwargs, model_problems

_AT_LEAST_ONE = (
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"),
    *("max_length", "lora_r"),
)
_NOT_NEGATIVE = ("learning_rate", "weight_decay", "num_train_epochs", "logging_steps", "eval_steps", "save_steps")


@dataclass
class OutputArguments:
    overwrite_output_dir: bool = field(
        default=False, metadata={"help": "Delete the model and checkpoints of an earlier run in `output_dir`."}
    )


@dataclass(frozen=True)
class Job:
    """What differs between the training commands."""

    command: str
    arguments: type
    config: type
    columns: Callable[[Recipe], ColumnSpec]
    make_trainer: Callable[..., Any]  # takes the recipe, then the trainer's keywords


def read_training_recipe(job: Job, argv: Sequence[str]) -> Recipe:
    """Parse and check all that needs neither the model nor the data."""
    kinds = (job.arguments, OutputArguments, job.config, ScriptArguments, ModelConfig, DatasetMixtureConfig)
    recipe = parse_recipe(job.command, kinds, list(argv))
    values = recipe.values
    recipe.let_flag_replace(SOURCES)
    for holder, key in [(values.get("model_init_kwargs"), "token"), (values, "hub_token")]:
        if isinstance(holder, dict) and isinstance(holder.get(key), str):
            os.environ["HF_TOKEN"] = holder.pop(key)  # as an argument, it would be saved beside the model
    if recipe["report_to"] is None:
        values["report_to"] = "none"
    if recipe["eval_file"] or recipe["test_split_size"]:
        values.setdefault("eval_strategy", "epoch")
    if recipe["use_cpu"] or launcher_says("CPU") or not has_accelerator():
        if recipe["gradient_checkpointing"] is not None:
            values.setdefault("activation_checkpointing", recipe["gradient_checkpointing"])
        recipe.values = cpu_defaults(recipe["deepspeed"], recipe["fsdp"]) | values
    recipe.problems += [*_training_problems(recipe), *source_problems(recipe)]
    return recipe


def train(job: Job, argv: Sequence[str]) -> None:
    recipe = read_training_recipe(job, argv)
    try:
        with as_setup_error():
            args: Any = recipe.build(job.config)
    except SetupError as error:
        recipe.problems += error.problems
    refuse(recipe.problems)
    with held_by_first_rank(output_of(recipe).locked()):
        _train(job, recipe, args)


def _train(job: Job, recipe: Recipe, args: Any) -> None:
    models = inspect_model(recipe)
    refuse(model_problems(recipe))
    folder = RunFolder(recipe, models)
    with args.main_process_first(desc="loading the data"):
        train_data, held_out = load_splits(recipe, job.columns(recipe), split_by_row=folder.record.split_by_row)
    if held_out is None and (args.do_eval or args.eval_on_start):
        raise SetupError("Evaluation needs held-out data: set `eval_file`, `dataset_test_split` or `test_split_size`.")
    batch = args.per_device_train_batch_size * args.world_size
    if args.dataloader_drop_last and isinstance(train_data, Sized) and len(train_data) < batch:
        raise SetupError(f"`dataloader_drop_last` leaves nothing of {len(train_data)} rows at {batch} a batch.")
    check_chat_template(recipe, next(iter(train_data)))
    coverage = None
    if args.coverage_eval:
        coverage = CoverageMeter(coverage_prompts(recipe, job.columns(recipe), held_out), args, args.seed)

    args.model_init_kwargs = model_init_kwargs(recipe)
    with as_setup_error(), swapped(args, coverage_eval=False):  # the trainer would score its own, narrower data
        model_config = recipe.build(ModelConfig)
        trainer = job.make_trainer(
            recipe,
            model=recipe["model_name_or_path"],
            args=args,
            train_dataset=train_data,
            eval_dataset=held_out,
            peft_config=get_peft_config(model_config),
            quantization_config=get_quantization_config(model_config),
        )
    if coverage is not None:
        trainer.add_callback(PrecisionRecallCallback(trainer, meter=coverage, steps=args.coverage_eval_steps))
    if recipe["ignore_bias_buffers"]:
        masks = [name for name, buffer in trainer.model.named_buffers() if buffer.dtype == torch.bool]
        leave_out_of_ddp(trainer.model, masks)
    trainer.run_inputs = inputs_of(recipe, train_data)
    _fit_and_save(trainer, recipe, folder)


def _fit_and_save(trainer: Any, recipe: Recipe, folder: RunFolder) -> None:
    args, name = trainer.args, folder.path.name
    with ExitStack() as stack:
        if "wandb" in args.report_to and trainer.is_world_process_zero():
            if run := stack.enter_context(recording(args.project, args.run_name or name, folder.record.wandb_id)):
                folder.record.wandb_id = run.id
            else:
                trainer.remove_callback(WandbCallback)
        trainer.add_callback(folder)
        with deferring_signals():  # after the last step, the model is saved first
            trainer.train(resume_from_checkpoint=folder.checkpoint or recipe["resume_from_checkpoint"] is True)
            if args.do_eval and args.eval_strategy == "no":
                trainer.evaluate()
            folder.save(trainer, _hub_dataset(recipe))
            trainer.accelerator.print(f"Saved the model, its card and {RECIPE_NAME} to {folder.path}")
        if args.push_to_hub:
            trainer.push_to_hub(dataset_name=_hub_dataset(recipe))
    trainer.end()


def _hub_dataset(recipe: Recipe) -> str | None:
    name = recipe["dataset_name"]
    return name if name and re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name) and not os.path.exists(name) else None


def _training_problems(recipe: Recipe) -> Iterator[str]:
    if not recipe["model_name_or_path"]:
        yield "`model_name_or_path` is required."
    for keys, least in [(_AT_LEAST_ONE, 1), (_NOT_NEGATIVE, 0)]:
        for key in keys:
            if recipe[key] is not None and recipe[key] < least:
                yield f"`{key}` must be at least {least}; got {recipe[key]}."
    best_by = (recipe["metric_for_best_model"] or "").removeprefix("eval_")
    if re.search(r"(^|_)(precision|recall|pass_at_)", best_by) and not recipe["coverage_eval"]:
        yield f"`metric_for_best_model: {best_by}` needs `coverage_eval: true`."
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
