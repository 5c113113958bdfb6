"""Where the training references of a prompt part ways.

A prefix is named by a 64-bit hash, so a batch is looked up alike whether it is padded or packed, on any rank.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .tokens import IGNORED

Batch = Mapping[str, Tensor]


@dataclass(frozen=True)
class Branches:
    prefixes: NDArray  # sorted hashes of those that two rows continue differently
    share: float  # of the supervised tokens, that follow one of them

    @classmethod
    def find(cls, batches: Callable[[], Iterable[Batch]]) -> "Branches":
        """The first pass finds the prompts that repeat. Only their tokens are held in the second."""
        prompts, counts = np.unique(np.concatenate([_Predictions(b).prompts for b in batches()]), return_counts=True)
        repeated, held, total = prompts[counts > 1], [], 0
        for each in map(_Predictions, batches()):
            held.append(np.stack([each.prefixes, each.labels])[:, _among(each.prompts, repeated)[each.sequence]])
            total += len(each.labels)
        prefixes, labels = np.concatenate(held, axis=1)
        order = np.argsort(prefixes)
        prefixes, labels = prefixes[order], labels[order]
        found = np.unique(prefixes[1:][(prefixes[1:] == prefixes[:-1]) & (labels[1:] != labels[:-1])])
        return cls(found, int(_among(prefixes, found).sum()) / max(total, 1))

    def in_batch(self, batch: Batch, like: Tensor) -> Tensor:
        """As the mask of predictions `like` [B, T - 1]: which of them are made at a branch."""
        flags = torch.from_numpy(_among(_hashes(batch)[0][:, :-1], self.prefixes)).to(like.device)
        return torch.nn.functional.pad(flags, (like.size(1) - flags.size(1), 0)) & like  # soft prompts come first


class _Predictions:
    """A batch's N supervised tokens, from S sequences."""

    def __init__(self, batch: Batch) -> None:
        (hashes, starts), labels = _hashes(batch), batch["labels"][:, 1:].cpu().numpy()
        supervised, owners = labels != IGNORED, starts.cumsum().reshape(starts.shape)[:, :-1]
        self.prefixes, self.labels = hashes[:, :-1][supervised], labels[supervised].astype(np.uint64)
        _, first, self.sequence = np.unique(owners[supervised], return_index=True, return_inverse=True)
        self.prompts = self.prefixes[first]


def _hashes(batch: Batch) -> tuple[NDArray, NDArray]:
    """[B, T] each: the hash of a sequence up to and with each token, and where the sequences start."""
    tokens = batch["input_ids"].cpu().numpy()
    if (given := batch.get("position_ids")) is not None:
        positions = np.broadcast_to(given.cpu().numpy(), tokens.shape)
    else:
        positions = (batch.get("attention_mask", torch.ones(tokens.shape)).cumsum(dim=1) - 1).clamp(min=0).cpu().numpy()
    terms = (positions.astype(np.uint64) << np.uint64(32)) + tokens.astype(np.uint64) + np.uint64(1)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's constants
        terms *= np.uint64(multiplier)
        terms ^= terms >> np.uint64(31)
    starts, sums = positions == 0, terms.cumsum(axis=1)
    own_start = np.maximum.accumulate(starts * np.arange(tokens.shape[1]), axis=1)
    return sums - np.take_along_axis(sums - terms, own_start, axis=1), starts


def _among(values: NDArray, ordered: NDArray) -> NDArray:
    return ordered.searchsorted(values, side="right") > ordered.searchsorted(values)
