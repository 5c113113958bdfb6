"""Under FSDP2, reading a model's weights on the first rank alone.

accelerate sends them to the other ranks as it shards the model, but transformers would still load them on each.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from accelerate import Accelerator, PartialState
from accelerate.utils import broadcast_object_list, fsdp2_prepare_model
from torch import Tensor
from transformers import PreTrainedModel, TrainingArguments
from transformers.integrations import is_fsdp_enabled
from trl.trainer import dpo_trainer, sft_trainer
from trl.trainer.utils import create_model_from_path

from . import model_internals
from .swapping import swapped


@contextmanager
def loading_on_first_rank(args: TrainingArguments) -> Iterator[None]:
    """Within this block, a model that a trainer loads holds zeros on the other ranks, until it is sharded."""
    is_asked_of_launcher = is_fsdp_enabled() and os.environ.get("FSDP_VERSION") == "2" and not args.fsdp
    with ExitStack() as swaps:
        # To precompute, or to evaluate a compiled model, the trainer may run the policy before it is sharded.
        if is_asked_of_launcher and not (getattr(args, "precompute_ref_log_probs", False) or args.torch_compile):
            for module in (dpo_trainer, sft_trainer, model_internals):
                swaps.enter_context(swapped(module, create_model_from_path=_load))
            swaps.enter_context(swapped(dpo_trainer, prepare_fsdp=_shard_reference))
        yield


def _shard_reference(model: PreTrainedModel, accelerator: Accelerator) -> PreTrainedModel:
    """Before 1.21, TRL would have each rank shard its own copy."""
    plugin = accelerator.state.fsdp_plugin
    of_the_policy = {name: getattr(plugin, name) for name in ("auto_wrap_policy", "transformer_cls_names_to_wrap")}
    with swapped(plugin, **of_the_policy):  # sharding settles these
        return fsdp2_prepare_model(accelerator, model.requires_grad_(False)).eval()


def _load(name: str, **kwargs: object) -> PreTrainedModel:
    if PartialState().is_main_process:
        model = create_model_from_path(name, **kwargs)
        # accelerate sends neither quantized weights nor the buffers that no checkpoint holds.
        broadcast_object_list(
            [None if getattr(model, "is_quantized", False) else dict(model.named_buffers(remove_duplicate=False))]
        )
        return model
    (buffers,) = broadcast_object_list([None])
    if buffers is None:
        return create_model_from_path(name, **kwargs)
    model = create_model_from_path(name, **kwargs | {"device_map": "meta"})
    for parameter in model.parameters():
        torch.utils.swap_tensors(parameter, torch.nn.Parameter(_untouched_zeros(parameter), parameter.requires_grad))
    for path, buffer in buffers.items():
        owner, _, attribute = path.rpartition(".")
        setattr(model.get_submodule(owner), attribute, buffer)
    return model


def _untouched_zeros(like: Tensor) -> Tensor:
    """Unlike torch's, NumPy's take no memory until they are written to."""
    return torch.from_numpy(np.zeros(like.nbytes, np.uint8)).view(like.dtype).view(like.shape)
