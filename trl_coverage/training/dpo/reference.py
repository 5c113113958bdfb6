"""Making the reference equal the policy before the first update. With absolute rewards, no offset cancels."""

import re
from collections.abc import Iterator

from torch.nn import Module

from trl_coverage.compat.trainers import DPOTrainer
from trl_coverage.core.models import trains_base_biases


def match_reference_adapter_dtype(model: Module) -> None:
    """TRL's frozen copy of an adapter is float32 even where the trained one is bf16, as under ZeRO-3 and QLoRA."""
    parameters = dict(model.named_parameters())
    for name, frozen in parameters.items():
        trained = parameters.get(re.sub(r"\.ref\b", ".default", name), frozen)
        if frozen.dtype != trained.dtype:
            frozen.data = frozen.data.to(trained.dtype)


def reference_problems(trainer: DPOTrainer) -> Iterator[str]:
    borrows_the_base = trainer.ref_model is None and not trainer.args.precompute_ref_log_probs
    if borrows_the_base and trains_base_biases(trainer.model):
        yield (
            "LoRA's `bias` trains biases of the base model, so the reference would move with the policy. Set "
            '`bias="none"` or `precompute_ref_log_probs`, or pass a `ref_model`.'
        )
