"""What both trainers do with their arguments."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import TypeVar

from transformers import TrainingArguments

from trl_coverage.compat.trainers import Trainer
from trl_coverage.core.keys import key
from trl_coverage.core.models import ModelOrName
from trl_coverage.core.ranks import has_accelerator

Settings = TypeVar("Settings")


@dataclass
class SharingSettings:
    share_prefixes: bool | None = key(True, "Run shared prefixes once, and no padding.")


def wants_sharing(args: TrainingArguments) -> bool:
    return getattr(args, "share_prefixes", None) is not False


def settings_in(args: TrainingArguments, kind: type[Settings]) -> Settings:
    """Our fields of `args`. A stock config has none, and gets the defaults."""
    names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: getattr(args, name) for name in names if hasattr(args, name)})


def as_config(args: TrainingArguments, kind: type[Settings]) -> Settings:
    """`args` itself, or plain `TrainingArguments` in a config of this kind."""
    if isinstance(args, kind):
        return args
    return kind(**{each.name: getattr(args, each.name) for each in fields(TrainingArguments) if each.init})


def default_output_dir(model: ModelOrName, method: str) -> str:
    name = str(model) if isinstance(model, str | os.PathLike) else model.config.name_or_path
    return f"{name.split('/')[-1]}-{method}"


def launcher_says(switch: str) -> bool:
    return os.environ.get(f"ACCELERATE_USE_{switch}", "").lower() == "true"


def asks_for_sharding(deepspeed: object, fsdp: object) -> bool:
    return bool(deepspeed or fsdp) or launcher_says("DEEPSPEED") or launcher_says("FSDP")


def cpu_defaults(deepspeed: object, fsdp: object) -> dict[str, bool]:
    """TRL's bf16 raises without an accelerator, and its activation checkpointing only costs time there."""
    # `use_cpu` would turn sharding off.
    return {"use_cpu": not asks_for_sharding(deepspeed, fsdp), "bf16": False, "activation_checkpointing": False}


def fall_back_to_cpu(config: TrainingArguments) -> None:
    """Fill the unset fields of a config that has no accelerator to run on and was not told so."""
    if config.use_cpu or has_accelerator():
        return
    defaults = cpu_defaults(config.deepspeed, config.fsdp)
    config.use_cpu = defaults["use_cpu"]
    if config.bf16 is None:
        config.bf16 = defaults["bf16"]
    if config.activation_checkpointing is None and config.gradient_checkpointing is None:
        config.activation_checkpointing = defaults["activation_checkpointing"]


def launch_problems(trainer: Trainer, custom_loss: str | None) -> Iterator[str]:
    """Ways of launching that would silently not do what was asked."""
    launched = int(os.environ.get("WORLD_SIZE", 1))
    if launched > 1 and trainer.accelerator.num_processes == 1:
        yield (
            f"{launched} processes were launched, but each would train alone. On CPUs, launch with torchrun, "
            "set `use_cpu: true` and leave DeepSpeed and FSDP out."
        )
    if asks_for_sharding(trainer.args.deepspeed, trainer.args.fsdp) and trainer.args.use_cpu:
        yield "`use_cpu` turns DeepSpeed and FSDP off. Drop one or the other."
    if custom_loss and trainer.get_cp_size() * trainer.get_sp_size() > 1:
        yield (
            f"`{custom_loss}` needs whole sequences on one rank, so context and sequence parallelism are not "
            "supported. Set `cp_size` and `sp_size` to 1 in `parallelism_config`."
        )
