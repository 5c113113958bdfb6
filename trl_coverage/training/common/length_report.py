"""Telling the user what `max_length` did to the data. TRL drops and cuts rows without a word."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from datasets import Dataset

from trl_coverage.errors import SetupError
from trl_coverage.objectives.tokens import IGNORED

logger = logging.getLogger(__name__)


def report_sft_lengths(raw: Any, prepared: Any, name: str, args: Any, packing: bool) -> None:
    if args.max_length is None or (packing and args.packing_strategy != "bfd"):  # the other strategies cut nothing off
        return
    if not isinstance(prepared, Dataset):
        return _report_stream(prepared, name, args)
    usable = full = 0
    for labels in _sequence_labels(prepared):
        if (labels[1:] != IGNORED).any():
            usable += 1
            full += len(labels) == args.max_length
    _report(name, args, total=len(raw), usable=usable, cut=full)


def report_preference_lengths(raw: Any, prepared: Any, name: str, args: Any) -> None:
    if args.max_length is None:
        return
    if not isinstance(prepared, Dataset):
        return _report_stream(prepared, name, args)
    cut = sum(
        len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"])) >= args.max_length
        for row in _rows(prepared, ["prompt_ids", "chosen_ids", "rejected_ids"])
    )
    _report(name, args, total=len(raw), usable=len(prepared), cut=cut)


def _rows(dataset: Dataset, columns: list[str]) -> Iterator[dict[str, Any]]:
    for table in dataset.with_format("arrow").iter(batch_size=1000):
        arrays = [table[column].to_numpy(zero_copy_only=False) for column in columns]
        yield from (dict(zip(columns, values, strict=True)) for values in zip(*arrays, strict=True))


def _sequence_labels(dataset: Dataset) -> Iterator[Any]:
    for row in _rows(dataset, [column for column in ("labels", "seq_lengths") if column in dataset.column_names]):
        bounds = np.cumsum([0, *row.get("seq_lengths", [len(row["labels"])])])
        yield from (row["labels"][start:end] for start, end in pairwise(bounds))


def _report(name: str, args: Any, total: int, usable: int, cut: int) -> None:
    if not usable:
        raise _nothing_left(name, args)
    facts = []
    if usable < total:
        facts.append(f"{total - usable} of {total} rows are lost, because no token of their completion fits")
    if cut:
        facts.append(f"{cut} of {total} rows reach the limit and are cut there")
    if facts and args.process_index == 0:
        logger.warning(f"With `max_length: {args.max_length}`, in the {name} data {'; '.join(facts)}.")


def _report_stream(stream: Any, name: str, args: Any) -> None:
    if next(iter(stream), None) is None:
        raise _nothing_left(name, args)
    if args.process_index == 0:
        logger.warning(f"The {name} data is a stream, so the rows that `max_length` cuts or drops are not counted.")


def _nothing_left(name: str, args: Any) -> SetupError:
    return SetupError(
        f"No row of the {name} data has a completion token within `max_length: {args.max_length}`. Raise `max_length`."
    )
