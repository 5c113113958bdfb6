"""What ZeRO-3 and FSDP change about calling a trainer's model."""

from contextlib import AbstractContextManager, nullcontext

from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import PreTrainedModel
from trl.models import unwrap_model_for_generation

from .trainers import Trainer


def is_zero3(trainer: Trainer) -> bool:
    return trainer.is_deepspeed_enabled and trainer.accelerator.state.deepspeed_plugin.zero_stage == 3


def shards_weights(trainer: Trainer) -> bool:
    return trainer.is_fsdp_enabled or is_zero3(trainer)


def local_shard(tensor: Tensor) -> Tensor:
    """The part of a weight that this rank holds, without gradient."""
    shard = getattr(tensor, "ds_tensor", tensor).detach()
    return shard.to_local() if isinstance(shard, DTensor) else shard


def must_sample_in_step(trainer: Trainer) -> bool:
    """Whether every forward pass gathers weights, so that all ranks have to make the very same calls."""
    # The stock trainer's precomputing leaves a second set of ZeRO-3 hooks on the model, which TRL does not lift.
    return trainer.is_fsdp_enabled or (is_zero3(trainer) and getattr(trainer, "_precompute_engine", None) is not None)


def model_for_sampling(trainer: Trainer) -> AbstractContextManager[PreTrainedModel]:
    """The trainer's model, with ZeRO-3's weights gathered so that each rank can run at its own pace."""
    if is_zero3(trainer) and not must_sample_in_step(trainer):
        return unwrap_model_for_generation(
            trainer.model_wrapped,
            trainer.accelerator,
            gradient_checkpointing_kwargs=trainer.args.activation_checkpointing_kwargs,
        )
    return nullcontext(trainer.model)
