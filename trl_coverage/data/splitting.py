"""Holding out whole prompts."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray
from trl.data_utils import common_prefix_length

from trl_coverage.errors import SetupError
from trl_coverage.objectives.tokens import IGNORED

from .hub import placed_rows
from .layouts import IMAGES, TEMPLATE_INPUTS
from .prompts import fingerprint
from .turns import is_conversation
from .types import Content, Row

_FIRST_SENTENCE = re.compile(r"\s*\S[^.?!\n]*[.?!\n]*")
_WHOLE_SENTENCES = re.compile(r".*[.?!:\n]", re.DOTALL)


def split_rows(rows: Dataset, size: float, seed: int) -> tuple[Dataset, Dataset]:
    """`size` is a share or a number of rows."""
    try:
        splits = rows.train_test_split(test_size=size if size < 1 else int(size), seed=seed)
    except ValueError as error:
        raise SetupError(f"`test_split_size`: {error}") from None
    return splits["train"], splits["test"]


def split_prompts(rows: Dataset, size: float, seed: int) -> tuple[Dataset, Dataset]:
    """The same, as nearly as whole prompts allow. Data with a single prompt is split by row."""
    target = math.ceil(size * len(rows)) if size < 1 else int(size)
    held = None
    # Conversations that open alike stay together, unless so many do that the split would be far off its size.
    for groups in _groupings(rows) if target < len(rows) else ():
        if groups.any():
            held = _held_out(groups, target, seed)
            if target / 2 <= held.sum() <= max(1.5 * target, len(rows) / 4):
                break
    if held is None:
        return split_rows(rows, size, seed)
    order = np.random.default_rng(seed).permutation(len(rows))
    return rows.select(order[~held[order]]), rows.select(order[held[order]])


def _held_out(groups: NDArray, target: int, seed: int) -> NDArray:
    """Take groups in a seeded order, each if that brings the count of rows no further from the target."""
    sizes, taken, count = np.bincount(groups), list[int](), 0
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        if count >= target or len(taken) == len(sizes) - 1:
            break
        if sizes[group] <= max(2 * (target - count), 0 if taken else sizes.min()):
            taken.append(group)
            count += sizes[group]
    return np.isin(groups, taken)


def _groupings(rows: Dataset) -> Iterable[NDArray]:
    """Each row's group, numbered in order of appearance: by how its prompt opens, and then by all of it."""
    implicit = "chosen" in rows.column_names and "prompt" not in rows.column_names
    keys = zip(*(_keys(row) for _, row in placed_rows(rows, "")), strict=True)
    for level in keys:
        numbers: dict[str, int] = {}
        yield np.array([numbers.setdefault(key, len(numbers)) for key in (_roots(level) if implicit else level)])


def _keys(row: Row) -> tuple[str, ...]:
    if "prompt" not in row and isinstance(row.get("chosen"), str):
        # Both responses may begin with the same words, so the start that they share is cut back to a sentence.
        shared = row["chosen"][: common_prefix_length(row["chosen"], row["rejected"])]
        cuts = _FIRST_SENTENCE.match(shared), _WHOLE_SENTENCES.match(shared)
        return tuple((cut[0] if cut else shared).strip() for cut in cuts)
    context, asked = [row.get(name) for name in (*TEMPLATE_INPUTS, *IMAGES)], _asked(row)
    if not is_conversation(asked):
        return (fingerprint([asked, context]),) * 2
    turns = [(turn["role"], str(turn.get("content")).strip(), turn.get("tool_calls")) for turn in asked]
    opening = list(takewhile(lambda turn: turn[0] != "assistant", turns))
    return fingerprint([opening, context]), fingerprint([turns, context])


def _asked(row: Row) -> Content | list[int] | list[str]:
    if "input_ids" in row:
        return _before_the_answer(row)
    if "prompt" in row:
        return row["prompt"].strip() if isinstance(row["prompt"], str) else row["prompt"]
    if turns := row.get("messages") or row.get("chosen"):
        return turns[: max((at for at, turn in enumerate(turns) if turn["role"] == "assistant"), default=len(turns))]
    return [value.strip() for value in row.values() if isinstance(value, str)]


def _before_the_answer(row: Row) -> list[int]:
    """The tokens before the first trained one, or all where there is no prompt."""
    masks = [np.array(row[name], bool) for name in ("completion_mask", "assistant_masks") if name in row]
    trained = np.array(row["labels"]) != IGNORED if "labels" in row else np.all(masks, axis=0)
    length = int(np.argmax(trained))
    return row["input_ids"][:length] if length else row["input_ids"]


def _roots(texts: Sequence[str]) -> list[str]:
    """For each text, the shortest one that it begins with."""
    roots, root = {}, ""
    for text in sorted(set(texts)):
        root = root if root and text.startswith(root) and not text[len(root)].isalnum() else text
        roots[text] = root
    return [roots[text] for text in texts]
