"""The private names of TRL's `DPOTrainer` that we use."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields

import torch
from torch import Tensor
from torch.nn import Module
from trl import DPOConfig

from trl_coverage.core.models import Processor

from .sharding import is_zero3
from .swapping import swapped
from .trainers import DPOTrainer
from .types import REFERENCE_KEYS, REWARDS_KEY, Call, Data, Loss


def stock_losses() -> list[str]:
    """Those of the installed release, which lists them only in its help."""
    described = next(each for each in fields(DPOConfig) if each.name == "loss_type").metadata["help"]
    return list(dict.fromkeys(re.findall(r"'(\w+)'", described)))


def with_reference_given(trainer: DPOTrainer, losses: list[tuple[str, float]]) -> AbstractContextManager[None]:
    """Within this block a DPO trainer computes only `losses`, and reads the reference from the batch."""
    return swapped(
        trainer,
        precompute_ref_logps=True,
        loss_types=[name for name, _ in losses],
        loss_weights=[weight for _, weight in losses],
    )


def with_reference(batch: Call, reference: Tensor) -> Call:
    return {**batch, **dict(zip(REFERENCE_KEYS, reference.unbind(dim=1), strict=True))}


def supply_reference(trainer: DPOTrainer, log_probs: Callable[[Call], Tensor | None]) -> None:
    """Have a DPO trainer take each batch's reference from `log_probs`, unless that gives None."""
    compute = trainer._compute_loss

    def _compute_loss(model: Module, inputs: Call, return_outputs: bool) -> Loss:
        reference = log_probs(inputs)
        if reference is None:
            return compute(model, inputs, return_outputs)
        with swapped(trainer, precompute_ref_logps=True):
            return compute(model, with_reference(inputs, reference), return_outputs)

    vars(trainer)["_compute_loss"] = _compute_loss


def reference_module(trainer: DPOTrainer) -> Module:
    """The policy itself, where the reference is that with its adapter off or frozen."""
    return trainer.model if trainer.ref_model is None else trainer.ref_model


def reference_log_probs(trainer: DPOTrainer, batch: Call) -> Tensor:
    """[B, 2] summed log-probabilities of the chosen and rejected responses under a DPO trainer's reference."""
    if trainer.precompute_ref_logps:
        # No reference model need exist, and TRL would then score the policy.
        return torch.stack([batch[key] for key in REFERENCE_KEYS], dim=1)
    return _score(trainer, reference_module(trainer), batch)


def policy_log_probs(trainer: DPOTrainer, batch: Call) -> Tensor:
    """[B, 2] the same under the policy, without gradients."""
    with swapped(trainer, ref_model=trainer.model):  # TRL leaves the adapter on when there is a reference model
        return _score(trainer, trainer.model, batch)


def _score(trainer: DPOTrainer, model: Module, batch: Call) -> Tensor:
    return torch.stack(trainer.compute_ref_log_probs(model, batch), dim=1)


@contextmanager
def _one_zero3_engine(trainer: DPOTrainer) -> Iterator[None]:
    """While references are precomputed. A second engine renumbers the modules, under the first one's hooks."""
    if not is_zero3(trainer):
        yield
        return
    with swapped(trainer, _precompute_engine=trainer.deepspeed):
        yield
        if (engine := trainer._precompute_engine) is not trainer.deepspeed:
            engine.empty_partition_cache()
            engine.destroy()
            for module in trainer.model.modules():  # DeepSpeed would reuse these, which call the destroyed engine
                for name in ("pre_bwd_fn", "post_bwd_fn"):
                    vars(module).pop(name, None)


class DPOHooks(DPOTrainer):
    """Private `DPOTrainer` methods, turned into calls of our own or mended for absolute rewards."""

    reward_columns: list[str]
    prepare_rows: Callable[..., Data]
    before_reference_is_used: Callable[[], None]
    batch_loss: Callable[[Callable[..., Loss], Module, Call, bool], Loss]
    _precompute_model_hash: str

    def _prepare_dataset(self, dataset: Data, processing_class: Processor, args: DPOConfig, dataset_name: str) -> Data:
        return self.prepare_rows(super()._prepare_dataset, dataset, processing_class, args, dataset_name)

    def _compute_loss(self, model: Module, inputs: Call, return_outputs: bool) -> Loss:
        # Below `compute_loss`, so that a user's override of it sees the whole loss in either order of inheritance.
        return self.batch_loss(super()._compute_loss, model, inputs, return_outputs)

    def _set_signature_columns_if_needed(self) -> None:
        super()._set_signature_columns_if_needed()
        vars(self)["_signature_columns"] = list(dict.fromkeys([*(self._signature_columns or ()), *self.reward_columns]))

    def _prepare_inputs(self, inputs: Call) -> Call:
        # Under DeepSpeed, transformers casts every float input to bf16, which moves -300 by up to a whole nat.
        exact = {key: inputs[key].to(self.args.device) for key in (*REFERENCE_KEYS, REWARDS_KEY) if key in inputs}
        return {**super()._prepare_inputs(inputs), **exact}

    def _precompute_ref_logps(self, dataset: Data, name: str, batch_size: int) -> Data:
        self.before_reference_is_used()
        # TRL keys its cache on the data and the weights alone, and ZeRO-3 hides even the weights from it.
        args, unique = self.args, uuid.uuid4() if is_zero3(self) else None
        settings = args.max_length, args.truncation_mode, args.ld_alpha, args.disable_dropout
        key = (self._precompute_model_hash, *settings, self.accelerator.mixed_precision, unique)
        with swapped(self, _precompute_model_hash=repr(key)), _one_zero3_engine(self):
            return super()._precompute_ref_logps(dataset, name, batch_size)
