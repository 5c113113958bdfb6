"""TRL's logits-free head, through which our losses enter."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import Module
from transformers import Trainer
from transformers.utils import ModelOutput
from trl.trainer import utils as trainer_utils

from trl_coverage.errors import SetupError

from .swapping import swapped
from .types import Call


class HeadTap:
    """Stands in for the model in TRL's `compute_loss`, and shows `on_output` each result of the logits-free head."""

    def __init__(self, model: Module, on_output: Callable[[ModelOutput, Call], None]) -> None:
        self._tapped = model
        self._on_output = on_output

    def __call__(self, *args: object, **kwargs: object) -> ModelOutput:
        output = self._tapped(*args, **kwargs)
        if kwargs.get("fused_lm_head"):
            self._on_output(output, kwargs)
        return output

    def __getattr__(self, name: str) -> object:
        return getattr(self._tapped, name)


def head_tiles_for(device: torch.device, positions: int) -> AbstractContextManager[None]:
    """On the CPU, have the head work through the vocabulary in tiles that stay in the processor's cache."""
    if device.type != "cpu":
        return nullcontext()
    return swapped(trainer_utils, _CHUNKED_LOGPROB_CHUNK_SIZE=min(max(2**18 // positions // 64 * 64, 128), 32768))


def with_per_token_values(output: ModelOutput, convert: Callable[[Tensor], Tensor]) -> ModelOutput:
    """The logits-free head's output, with each of its per-token fields converted."""
    values = {name: convert(value) for name, value in output.items() if name != "loss"}
    return type(output)(loss=-values["log_probs"].sum() / values["label_mask"].sum(), **values)


def loss_bypassed(trainer: Trainer, loss_type: str) -> SetupError:
    return SetupError(
        f"`{loss_type}` cannot be applied: a `compute_loss` that {type(trainer).__name__} inherits bypasses TRL's. "
        "Have it call `super().compute_loss(model, ...)`."
    )
