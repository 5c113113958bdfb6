"""Remembering the reference's log-probabilities from one epoch to the next."""

import hashlib

import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import TrainerState

from trl_coverage.compat.dpo_trainer import reference_log_probs, reference_module
from trl_coverage.compat.trainers import DPOTrainer
from trl_coverage.compat.types import REWARDS_KEY, Call
from trl_coverage.core.models import noise_rates

from .watch import ReferenceWatch

MOST_PAIRS = 1_000_000  # about 200 MB; a stream has no end
_TEXT_BATCH = {"input_ids", "attention_mask", "completion_mask", REWARDS_KEY}


class ReferenceMemory:
    def __init__(self, trainer: DPOTrainer) -> None:
        self.trainer, self._watch = trainer, ReferenceWatch(trainer)
        self._run: TrainerState | None = None
        self._known: dict[bytes, list[float]] = {}

    def log_probs(self, batch: Call) -> Tensor | None:
        """[B, 2], remembered or computed now. None where the reference is not remembered."""
        if not self._is_worth_remembering() or not set(batch) <= _TEXT_BATCH:
            return None
        if self._watch.has_moved() or self._run is not self.trainer.state:
            self._run, self._known = self.trainer.state, {}
        keys = _pair_keys(batch)
        # A sharded model hangs unless all ranks run the reference, or none.
        if all(gather_object([all(key in self._known for key in keys)])):
            return torch.tensor([self._known[key] for key in keys], device=batch["input_ids"].device)
        computed = reference_log_probs(self.trainer, batch)
        if len(self._known) < MOST_PAIRS:
            self._known.update(zip(keys, computed.tolist(), strict=True))
        return computed

    def _is_worth_remembering(self) -> bool:
        trainer, args, reference = self.trainer, self.trainer.args, reference_module(self.trainer)
        comes_once = trainer.model.training and trainer.state.num_train_epochs == 1
        if comes_once or not trainer.is_in_train or args.precompute_ref_log_probs or args.sync_ref_model:
            return False
        return args.disable_dropout and not (reference.training and noise_rates(reference))


def _pair_keys(batch: Call) -> list[bytes]:
    """By content, so that padding, order and batch size do not matter."""
    marked = (2 * batch["input_ids"] + batch["completion_mask"]).cpu().numpy()
    present = batch["attention_mask"].cpu().numpy().astype(bool)
    rows = [
        hashlib.blake2b(row[mask].tobytes(), digest_size=12).digest() for row, mask in zip(marked, present, strict=True)
    ]
    half = len(rows) // 2
    return [chosen + rejected for chosen, rejected in zip(rows[:half], rows[half:], strict=True)]
