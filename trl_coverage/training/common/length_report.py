"""Telling the user what `max_length` did to the data. TRL drops and cuts rows without a word."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray
from trl import DPOConfig, SFTConfig

from trl_coverage.compat.types import Data
from trl_coverage.errors import SetupError
from trl_coverage.objectives.tokens import IGNORED

logger = logging.getLogger(__name__)


def sequence_lengths(prepared: Dataset) -> Iterator[int]:
    """Of each sequence that has a supervised token, packed or not."""
    columns = ["labels", "seq_lengths"] if "seq_lengths" in prepared.column_names else ["labels"]
    for labels, *packed in _rows(prepared, columns):
        bounds = np.cumsum([0, *packed[0]]).tolist() if packed else [0, len(labels)]
        sequences = (labels[start:end] for start, end in pairwise(bounds))
        yield from (len(each) for each in sequences if (each[1:] != IGNORED).any())


def pair_lengths(prepared: Dataset) -> Iterator[int]:
    for prompt, chosen, rejected in _rows(prepared, ["prompt_ids", "chosen_ids", "rejected_ids"]):
        yield len(prompt) + max(len(chosen), len(rejected))


def report_lengths(
    raw: Data, prepared: Data, name: str, args: SFTConfig | DPOConfig, lengths: Callable[[Dataset], Iterator[int]]
) -> None:
    if (limit := args.max_length) is None:
        return
    if isinstance(prepared, Dataset):
        is_cut, total = Counter(length >= limit for length in lengths(prepared)), len(raw)
        usable, facts = is_cut.total(), []
        if usable < total:
            facts.append(f"{total - usable} of {total} rows are lost, because no token of their completion fits")
        if is_cut[True]:
            facts.append(f"{is_cut[True]} of {total} rows reach the limit and are cut there")
        message = f"With `max_length: {limit}`, in the {name} data {'; '.join(facts)}." if facts else None
    else:
        usable = next(iter(prepared), None) is not None
        message = f"The {name} data is a stream, so the rows that `max_length` cuts or drops are not counted."
    if not usable:
        raise SetupError(
            f"No row of the {name} data has a completion token within `max_length: {limit}`. Raise `max_length`."
        )
    if message and args.process_index == 0:
        logger.warning(message)


def _rows(dataset: Dataset, columns: list[str]) -> Iterator[tuple[NDArray, ...]]:
    for table in dataset.with_format("arrow").iter(batch_size=1000):
        yield from zip(*(table[column].to_numpy(zero_copy_only=False) for column in columns), strict=True)
