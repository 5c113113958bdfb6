"""What `sft` and `dpo` share: check the recipe, load the data, train, and save."""

import os
import re
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Generic, TypeVar

import torch
from pydantic import JsonValue
from transformers.integrations import WandbCallback
from trl import DatasetMixtureConfig, ModelConfig, ScriptArguments, get_peft_config, get_quantization_config

from trl_coverage.compat.model_internals import leave_out_of_ddp
from trl_coverage.core.keys import key
from trl_coverage.core.ranks import has_accelerator, held_by_first_rank
from trl_coverage.core.signals import deferring_signals
from trl_coverage.core.start_model import RECIPE_NAME
from trl_coverage.data.columns import ColumnSpec
from trl_coverage.errors import SetupError, as_setup_error, refuse
from trl_coverage.report.steps import steps_in_words
from trl_coverage.report.wandb_place import WandbPlace
from trl_coverage.report.wandb_runs import recording
from trl_coverage.studies.sweep.after_training import sweep_step
from trl_coverage.training.callbacks.coverage_meter import CoverageMeter
from trl_coverage.training.common.arguments import cpu_defaults, launcher_says
from trl_coverage.training.dpo.config import CalDPOConfig
from trl_coverage.training.sft.config import CoverageSFTConfig

from .recipe import Recipe, parse_recipe
from .run_folder import OurTrainer, RunFolder, output_of
from .run_inputs import inputs_of
from .training_checks import training_problems
from .training_data import SOURCES, HeldOut, coverage_prompts, load_splits, source_problems
from .training_model import check_chat_template, inspect_model, model_init_kwargs, model_problems

Config = TypeVar("Config", bound=CoverageSFTConfig | CalDPOConfig)


@dataclass
class OutputArguments:
    overwrite_output_dir: bool = key(False, "Delete the model and checkpoints of an earlier run in `output_dir`.")


@dataclass(frozen=True)
class Job(Generic[Config]):
    """What differs between the training commands."""

    command: str
    arguments: type
    config: type[Config]
    columns: Callable[[Recipe], ColumnSpec]
    trainer: Callable[[Recipe, Config, HeldOut], Callable[..., OurTrainer]]  # still lacks the keywords that both take


def kinds_of(job: Job[Config]) -> tuple[type, ...]:
    return job.arguments, OutputArguments, job.config, ScriptArguments, ModelConfig, DatasetMixtureConfig


def keys_of(job: Job[Config]) -> set[str]:
    return {each.name for kind in kinds_of(job) for each in fields(kind)}


def read_training_recipe(job: Job[Config], argv: Sequence[str], keys: Mapping[str, JsonValue] | None = None) -> Recipe:
    """Parse and check all that needs neither the model nor the data."""
    recipe = parse_recipe(job.command, kinds_of(job), list(argv), keys)
    values = recipe.values
    recipe.let_flag_replace(SOURCES)
    for holder, name in [(values.get("model_init_kwargs"), "token"), (values, "hub_token")]:
        if isinstance(holder, dict) and isinstance(holder.get(name), str):
            os.environ["HF_TOKEN"] = holder.pop(name)  # as an argument, it would be saved beside the model
    if recipe["report_to"] is None:
        values["report_to"] = "none"
    if recipe["eval_file"] or recipe["test_split_size"]:
        values.setdefault("eval_strategy", "epoch")
    if recipe["use_cpu"] or launcher_says("CPU") or not has_accelerator():
        if values.get("gradient_checkpointing") is not None:
            values.setdefault("activation_checkpointing", recipe["gradient_checkpointing"])
        recipe.values = cpu_defaults(recipe["deepspeed"], recipe["fsdp"]) | values
    recipe.problems += [*training_problems(recipe), *source_problems(recipe)]
    return recipe


def train(job: Job[Config], argv: Sequence[str]) -> None:
    recipe = read_training_recipe(job, argv)
    trainer = train_as(job, recipe)
    trainer.accelerator.print(steps_in_words([sweep_step(output_of(recipe).path, recipe.values)]))
    trainer.end()


def checked_args(job: Job[Config], recipe: Recipe) -> Config:
    """The trainer's config. Its problems are refused together with the recipe's."""
    try:
        with as_setup_error():
            args = recipe.build(job.config)
    except SetupError as error:
        recipe.problems += error.problems
    refuse(recipe.problems)
    return args


def train_as(job: Job[Config], recipe: Recipe) -> OurTrainer:
    """The ranks stay joined."""
    args = checked_args(job, recipe)
    with held_by_first_rank(output_of(recipe).locked()):
        return _train(job, recipe, args)


def _train(job: Job[Config], recipe: Recipe, args: Config) -> OurTrainer:
    models = inspect_model(recipe)
    refuse(model_problems(recipe))
    folder, columns = RunFolder(recipe, models), job.columns(recipe)
    with args.main_process_first(desc="loading the data"):
        train_data, held_out = load_splits(recipe, columns, split_by_row=folder.record.split_by_row)
    if held_out is None and (args.do_eval or args.eval_on_start):
        raise SetupError("Evaluation needs held-out data: set `eval_file`, `dataset_test_split` or `test_split_size`.")
    batch = args.per_device_train_batch_size * args.world_size
    if args.dataloader_drop_last and isinstance(train_data, Sized) and len(train_data) < batch:
        raise SetupError(f"`dataloader_drop_last` leaves nothing of {len(train_data)} rows at {batch} a batch.")
    check_chat_template(recipe, next(iter(train_data)))
    coverage = None
    if args.coverage_eval:
        coverage = CoverageMeter(coverage_prompts(recipe, columns, held_out), args, args.seed)

    args.model_init_kwargs = model_init_kwargs(recipe)
    with as_setup_error():
        model_config = recipe.build(ModelConfig)
        trainer = job.trainer(recipe, args, held_out)(
            model=recipe["model_name_or_path"],
            train_dataset=train_data,
            peft_config=get_peft_config(model_config),
            quantization_config=get_quantization_config(model_config),
            coverage_meter=coverage,  # the trainer would score its own, narrower data
        )
    if recipe["ignore_bias_buffers"]:
        masks = [name for name, buffer in trainer.model.named_buffers() if buffer.dtype == torch.bool]
        leave_out_of_ddp(trainer.model, masks)
    trainer.run_inputs = inputs_of(recipe, train_data)
    _fit_and_save(trainer, recipe, folder)
    return trainer


def _fit_and_save(trainer: OurTrainer, recipe: Recipe, folder: RunFolder) -> None:
    args, name = trainer.args, folder.path.name
    with ExitStack() as stack:
        if "wandb" in (args.report_to or ()) and trainer.is_world_process_zero():
            place = WandbPlace(args.project, group=folder.path.resolve().name)
            if run := stack.enter_context(recording(place, args.run_name or name, folder.record.wandb_id)):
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


def _hub_dataset(recipe: Recipe) -> str | None:
    name = recipe["dataset_name"]
    return name if name and re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name) and not os.path.exists(name) else None
