"""A fixed set of preference pairs, scored under the policy and the reference."""

import math
import random
from collections.abc import Callable
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from accelerate.utils import send_to_device
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor

from trl_coverage.compat.dpo_trainer import policy_log_probs, reference_log_probs
from trl_coverage.compat.trainers import DPOTrainer
from trl_coverage.compat.types import REWARDS_KEY, Call, Data
from trl_coverage.core.modes import in_mode
from trl_coverage.core.ranks import from_every_replica, replica_position
from trl_coverage.data.types import Row
from trl_coverage.objectives.preference import fixed_rewards
from trl_coverage.prefixes.watch import ReferenceWatch

from .drift import OF_PAIRS, OF_RESPONSES, drift_metrics


class Probe:
    """Pairs drawn once from a DPO trainer's evaluation data, or from its training data where it has none.

    Arrays have one row per pair and the columns chosen and rejected. Every rank must read them in the same order.
    """

    sides: tuple[str, ...] = ("chosen", "rejected")
    figures: tuple[str, ...] = (*OF_RESPONSES, *OF_PAIRS)
    remedy = "Try a lower learning rate, a higher beta or a calibrated loss."
    policy_log_probs: Callable[..., Tensor] = staticmethod(policy_log_probs)
    reference_log_probs: Callable[..., Tensor] = staticmethod(reference_log_probs)

    def __init__(self, trainer: DPOTrainer, num_pairs: int) -> None:
        self.trainer, self.num_pairs = trainer, num_pairs
        self.held_out = trainer.eval_dataset is not None
        sources = probed_sets(trainer)
        share = math.ceil(num_pairs / len(sources))
        drawn = [(name, row) for name, dataset in sources.items() for row in self.draw(dataset, share)]
        drawn.sort(key=lambda each: self._length(each[1]))  # neighbours of like length need little padding
        self.rows = [row for _, row in drawn]
        places = {name: [at for at, (source, _) in enumerate(drawn) if source == name] for name in sources}
        self.sets = {name: each for name, each in places.items() if each}
        self._watch, self._reference = ReferenceWatch(trainer), np.empty(0)

    def draw(self, dataset: Data, count: int) -> list[Row]:
        if not isinstance(dataset, Dataset):
            return list(islice(dataset, count))
        places = random.Random(self.trainer.args.seed).sample(range(len(dataset)), min(count, len(dataset)))
        return [dataset[index] for index in places]

    def metrics(self, ratios: NDArray, places: list[int]) -> dict[str, float]:
        return drift_metrics(ratios[places], self.rewards[places], self.lengths[places, 0], self.trainer.args.beta)

    @property
    def with_chosen(self) -> list[int]:
        """The rows whose first column is a chosen response."""
        return [*range(len(self.rows))]

    def policy(self, training: bool = False, num_pairs: int | None = None) -> NDArray:
        """Summed log-probabilities now, of all pairs or of the `num_pairs` shortest."""
        with in_mode(self.trainer.model, training):
            return self._per_pair(lambda batch: self.policy_log_probs(self.trainer, batch), num_pairs)

    def reference(self) -> NDArray:
        has_moved = not self.trainer.args.precompute_ref_log_probs and self._watch.has_moved()
        if has_moved or not len(self._reference):
            with in_mode(self.trainer.model, training=False), in_mode(self.trainer.ref_model, training=False):
                self._reference = self._per_pair(lambda batch: self.reference_log_probs(self.trainer, batch))
        return self._reference

    @cached_property
    def lengths(self) -> NDArray:
        """Scored tokens, after truncation."""
        return self._per_pair(lambda batch: batch["completion_mask"][:, 1:].sum(dim=1).view(len(self.sides), -1).T)

    @cached_property
    def rewards(self) -> NDArray:
        """What beta times the log-ratio should reach."""
        return self._per_pair(target_rewards)

    @property
    def pairs_per_round(self) -> int:
        """How many pairs all ranks together score in one forward pass."""
        return self.trainer.args.per_device_train_batch_size * replica_position(self.trainer)[1]

    def texts(self, index: int) -> list[str]:
        """One row's prompt and responses."""
        row, decode = self.rows[index], self.trainer.processing_class.decode
        sides = ("prompt", *self.sides)
        return [decode(row[f"{side}_ids"]) if f"{side}_ids" in row else str(row[side]) for side in sides]

    def _per_pair(self, measure: Callable[[Call], Tensor], num_pairs: int | None = None) -> NDArray:
        trainer, rows = self.trainer, self.rows[:num_pairs]
        replica, num_replicas = replica_position(trainer)
        # A sharded model hangs unless all ranks make the same calls, so short shares repeat the last pair.
        share = [rows[min(start + replica, len(rows) - 1)] for start in range(0, len(rows), num_replicas)]
        size = trainer.args.per_device_train_batch_size
        measured = []
        for start in range(0, len(share), size):
            batch = trainer.data_collator([dict(row) for row in share[start : start + size]])
            measured.append(measure(send_to_device(batch, trainer.accelerator.device)).cpu())
        shares = from_every_replica(trainer, torch.cat(measured).double().numpy())
        return np.stack(shares, axis=1).reshape(-1, len(self.sides))[: len(rows)]

    def _length(self, row: Row) -> int:
        # Vision data is tokenized only in the collator.
        return len(row.get("prompt_ids", ())) + max(len(row.get(f"{side}_ids", ())) for side in self.sides)


def probed_sets(trainer: DPOTrainer) -> dict[str, Data]:
    """By name. A lone set has the empty one."""
    source = trainer.train_dataset if trainer.eval_dataset is None else trainer.eval_dataset
    return {str(name): each for name, each in source.items()} if isinstance(source, dict) else {"": source}


def target_rewards(batch: Call) -> Tensor:
    """[B, 2] the batch's own rewards, or the fixed ones where it has none."""
    if REWARDS_KEY in batch:
        return batch[REWARDS_KEY]
    return fixed_rewards(len(batch["input_ids"]) // 2, batch["input_ids"].device)
