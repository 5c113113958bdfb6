"""The model as it was before training, for an objective that compares with it."""

import copy
from contextlib import nullcontext

import torch
from peft import PeftConfig
from torch import Tensor

from trl_coverage.compat.sharding import shards_weights
from trl_coverage.compat.trainers import SFTTrainer
from trl_coverage.compat.types import Call
from trl_coverage.core.models import trains_base_biases
from trl_coverage.core.modes import in_mode
from trl_coverage.errors import SetupError


def freeze_start_model(trainer: SFTTrainer, new_adapter: PeftConfig | None) -> None:
    """Put a frozen copy in `trainer.ref_model`, unless turning a new adapter off gives that model."""
    starts_as_base = getattr(new_adapter, "init_lora_weights", None) in (True, "gaussian")
    if starts_as_base and not trains_base_biases(trainer.model):
        trainer.ref_model = None
        return
    if shards_weights(trainer):
        raise SetupError(
            f"`{trainer.args.loss_type}` needs the model as it was before training, which ZeRO-3 and FSDP cannot copy. "
            "Train a new LoRA adapter, or use DDP or ZeRO-2."
        )
    frozen = copy.deepcopy(trainer.model).eval().requires_grad_(False)
    trainer.ref_model = frozen.to(trainer.args.device) if trainer.is_deepspeed_enabled else frozen


def start_log_probs(trainer: SFTTrainer, call: Call) -> Tensor:
    """[B, T - 1] for the same call that the policy got."""
    model = trainer.model if trainer.ref_model is None else trainer.ref_model
    as_it_began = model.disable_adapter() if trainer.ref_model is None else nullcontext()
    with torch.no_grad(), in_mode(model, training=False), as_it_began, trainer.accelerator.autocast():
        return model(**call).log_probs
