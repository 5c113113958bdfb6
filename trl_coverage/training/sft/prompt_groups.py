"""Ordering SFT rows so that the references of a prompt share a batch."""

import random
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from datasets import Dataset
from torch.utils.data import Sampler

from trl_coverage.compat.types import Data
from trl_coverage.errors import SetupError
from trl_coverage.objectives.tokens import IGNORED


class PromptGroupSampler(Sampler[int]):
    """Every row once an epoch, in full batches. A prompt's rows are split only where no whole group fits."""

    def __init__(self, dataset: Data, batch_size: int, seed: int) -> None:
        if not isinstance(dataset, Dataset) or not {"input_ids", "labels"} <= set(dataset.column_names):
            raise SetupError("`group_by_prompt` needs tokenized text with labels, in a data set that is not a stream.")
        groups = defaultdict(list)
        for at, row in enumerate(dataset.select_columns(["input_ids", "labels"]).with_format("numpy")):
            groups[row["input_ids"][: np.argmax(row["labels"] != IGNORED)].tobytes()].append(at)
        self.groups, self.batch_size, self.seed, self.epoch = list(groups.values()), batch_size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def __iter__(self) -> Iterator[int]:
        rng, size = random.Random(f"{self.seed} {self.epoch}"), self.batch_size
        batches, by_size = [], defaultdict(list)
        for group in rng.sample(self.groups, len(self.groups)):
            rows = rng.sample(group, len(group))
            whole = len(rows) - len(rows) % size
            batches += [rows[start : start + size] for start in range(0, whole, size)]
            if rows[whole:]:
                by_size[len(rows) - whole].append(rows[whole:])
        while by_size:
            batches.append(_fill(by_size, size, rng))
        rng.shuffle(batches)
        batches.sort(key=lambda batch: len(batch) < size)  # a short batch anywhere but last would shift all later ones
        return (row for batch in batches for row in batch)


def _fill(by_size: dict[int, list[list[int]]], size: int, rng: random.Random) -> list[int]:
    """Take one batch out of the groups: a random one, then the largest that fit, and at last a part of the smallest."""
    batch: list[int] = []
    while by_size and (room := size - len(batch)):
        if batch:
            length = max((length for length in by_size if length <= room), default=min(by_size))
        else:
            (length,) = rng.choices(list(by_size), [len(groups) for groups in by_size.values()])
        group = by_size[length].pop()
        if not by_size[length]:
            del by_size[length]
        batch += group[:room]
        if group[room:]:
            by_size.setdefault(length - room, []).append(group[room:])
    return batch
