"""Noticing that a DPO trainer's reference has changed, whatever code changed it."""

import math
from collections.abc import Iterator

import torch
from accelerate.utils import gather_object
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel

from trl_coverage.compat.dpo_trainer import reference_module
from trl_coverage.compat.sharding import local_shard
from trl_coverage.compat.trainers import DPOTrainer

SUMS_PER_TENSOR = 1024


class ReferenceWatch:
    """It reads every weight, because a write through `.data` leaves no other trace."""

    def __init__(self, trainer: DPOTrainer) -> None:
        self.trainer = trainer
        self._seen: tuple[list[object], bytes] | None = None

    def has_moved(self) -> bool:
        """Since the last call, on any rank's shard. Every rank must call this."""
        model, before = reference_module(self.trainer), self._seen
        shards = list(_local_shards(model))
        if any(shard.is_meta for shard in shards):  # offloaded, and out of sight
            self._seen = None
        else:
            sums = [_partial_sums(shard).to(self.trainer.args.device) for shard in shards]
            self._seen = list(_settings(model)), torch.cat(sums).cpu().numpy().tobytes()
        return any(gather_object([before is None or before != self._seen]))


def _local_shards(model: PreTrainedModel | PeftModel) -> Iterator[Tensor]:
    trained = set(model.active_adapters) - {"ref"} if isinstance(model, PeftModel) else set()
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if trained.isdisjoint(name.split(".")):
            yield local_shard(tensor)


def _partial_sums(shard: Tensor) -> Tensor:
    rows = math.gcd(shard.numel(), SUMS_PER_TENSOR)
    return shard.reshape(rows, shard.numel() // rows).sum(dim=1, dtype=torch.float32)


def _settings(model: Module) -> Iterator[object]:
    """What decides the outputs beside the weights."""
    for module in model.modules():
        yield id(module), [value for value in vars(module).values() if type(value) is float]
        if isinstance(module, BaseTunerLayer):
            yield repr((getattr(module, "scaling", None), module.merged_adapters, module.active_adapters))
