"""Where the training references of a prompt part ways.

A prefix is named by a 64-bit hash, so a batch is looked up alike whether it is padded or packed, on any rank.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .tokens import IGNORED

Batch = Mapping[str, Tensor]

TOKENS_AT_ONCE, HASH_RANGES = 2**20, 256


@dataclass(frozen=True)
class Branches:
    prefixes: NDArray  # sorted hashes of those that two rows continue differently
    share: float  # of the supervised tokens, that follow one of them

    @classmethod
    def find(cls, batches: Callable[[], Iterable[Batch]]) -> "Branches":
        """The first pass finds the prompts that repeat. The second sorts only their tokens, on the disk."""
        prompts, counts = np.unique(np.concatenate([_Predictions(b).prompts for b in batches()]), return_counts=True)
        repeated, total = prompts[counts > 1], 0

        def of_repeated_prompts() -> Iterator[NDArray]:
            nonlocal total
            for each in map(_Predictions, batches()):
                total += len(each.labels)
                yield np.stack([each.prefixes, each.labels], axis=1)[_among(each.prompts, repeated)[each.sequence]]

        found, at_branches = [], 0
        for prefixes, labels in _in_order(of_repeated_prompts()):
            found.append(np.unique(prefixes[1:][(prefixes[1:] == prefixes[:-1]) & (labels[1:] != labels[:-1])]))
            at_branches += int(_among(prefixes, found[-1]).sum())
        return cls(np.concatenate(found), at_branches / max(total, 1))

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


def _in_order(pieces: Iterable[NDArray]) -> Iterator[NDArray]:
    """Pairs [N, 2] sorted by their first item, a hash. They come as [2, n], one range of hashes at a time."""
    edges = np.arange(HASH_RANGES, dtype=np.uint64) * np.uint64(2**64 // HASH_RANGES)
    with TemporaryFile() as file:
        runs = []  # for each sorted run, where in the file its ranges begin and end
        for run in _joined(pieces):
            run = run[run[:, 0].argsort()]
            runs.append(file.tell() + run.strides[0] * np.append(run[:, 0].searchsorted(edges), len(run)))
            file.write(run.tobytes())
        for at in range(HASH_RANGES):
            held = bytearray()
            for bounds in runs:
                file.seek(bounds[at])
                held += file.read(bounds[at + 1] - bounds[at])
            pairs = np.frombuffer(held, np.uint64).reshape(-1, 2)
            yield pairs[pairs[:, 0].argsort()].T


def _joined(pieces: Iterable[NDArray]) -> Iterator[NDArray]:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + len(piece)) >= TOKENS_AT_ONCE:
            yield np.concatenate(held)
            held, size = [], 0
    if size:
        yield np.concatenate(held)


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
