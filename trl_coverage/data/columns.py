"""Finding the columns that TRL needs, and checking what is in them."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import SetupError, did_you_mean
from .names import columns_of, find_column

TEXT_OR_MESSAGES = ("prompt", "completion", "chosen", "rejected", "messages")
TOKEN_LISTS = ("input_ids", "labels", "completion_mask", "assistant_masks", "seq_lengths")
TEMPLATE_INPUTS = ("tools", "chat_template_kwargs")
IMAGES = ("image", "images")


@dataclass(frozen=True)
class Wanted:
    """The columns that a job needs, under TRL's names."""

    formats: tuple[tuple[str, ...], ...]  # the first that the data has in full is used
    renamed: Mapping[str, str] = field(default_factory=dict)  # TRL's name -> the user's
    numbers: tuple[str, ...] = ()


def sft_columns(renamed: Mapping[str, str], text_field: str) -> Wanted:
    pair, text = ("prompt", "completion"), (text_field,)
    others = [pair, ("messages",), ("conversations",)]
    formats = [text, *others] if text_field != "text" else [*others, text]
    return Wanted((pair,) if renamed else (("input_ids",), *formats), renamed)


def preference_columns(renamed: Mapping[str, str], reward_columns: Iterable[str]) -> Wanted:
    explicit, implicit = ("prompt", "chosen", "rejected"), ("chosen", "rejected")
    return Wanted((explicit,) if "prompt" in renamed else (explicit, implicit), renamed, tuple(reward_columns))


def choose_columns(wanted: Wanted, first_row: Mapping[str, Any], where: str) -> dict[str, str]:
    """TRL's name -> the data's name, for the columns to keep.

    All others are left out, because TRL picks a format by which names are present: a stray `prompt` beside
    `messages` makes it crash, and a stray `text` beside `completion` takes the end token away from the completion.
    """

    def source(name: str) -> str | None:
        return find_column(wanted.renamed.get(name, name), first_row, where)

    for name in (*wanted.renamed.values(), *wanted.numbers):
        if find_column(name, first_row, where) is None:
            raise SetupError(
                f"{where}: no column `{name}` among {columns_of(first_row)}.{did_you_mean(name, first_row)}"
            )
    names = next((names for names in wanted.formats if all(map(source, names))), None)
    if names is None:
        expected = "; or ".join(" + ".join(names) for names in wanted.formats)
        keys = ", ".join(f"`{name}_column`" for name in max(wanted.formats, key=len))
        raise SetupError(
            f"{where}: found the columns {columns_of(first_row)}, but need {expected}. Name yours with {keys}."
        )
    extras = (*wanted.numbers, *(TOKEN_LISTS if "input_ids" in names else ()), *TEMPLATE_INPUTS, *IMAGES)
    columns = {name: found for name in (*names, *extras) if (found := source(name))}

    if {"prompt", "chosen"} <= set(columns):
        prompt, chosen = first_row[columns["prompt"]], first_row[columns["chosen"]]
        if isinstance(prompt, str) and is_conversation(chosen) and len(chosen) > 1:
            del columns["prompt"]  # UltraFeedback's layout: the conversations already begin with the prompt
    return columns


def checked_row(
    row: Mapping[str, Any], columns: Mapping[str, str], wanted: Wanted, conversational: bool, where: str
) -> dict[str, Any]:
    """The row under TRL's names, or an error that says where it is and what is wrong."""
    checked = {}
    for name, source in columns.items():
        value = row.get(find_column(source, row, where) or source)
        try:
            checked[name] = _checked_value(name, value, wanted, conversational)
        except ValueError as error:
            raise SetupError(f"{where}: `{source}` {error}") from None
    if "chosen" in checked and "prompt" not in checked and not _begin_alike(checked["chosen"], checked["rejected"]):
        raise SetupError(
            f"{where}: there is no `prompt` among {columns_of(row)}, and the two responses do not begin with a "
            "shared one. Name it with `prompt_column`."
        )
    return checked


def _begin_alike(chosen: Any, rejected: Any) -> bool:
    """Without a prompt column, TRL takes the start that both responses share as the prompt."""
    return chosen.split()[0] == rejected.split()[0] if isinstance(chosen, str) else chosen[0] == rejected[0]


def is_conversational(row: Mapping[str, Any], columns: Mapping[str, str]) -> bool:
    return any(isinstance(row[columns[name]], list) for name in TEXT_OR_MESSAGES if name in columns)


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def _checked_value(name: str, value: Any, wanted: Wanted, conversational: bool) -> Any:
    if name == "tools":
        return value if isinstance(value, str) and value else json.dumps(value or [])
    if name == "chat_template_kwargs":
        return value or {}
    if value is None:
        raise ValueError("is missing.")
    if name in wanted.numbers:
        return _number(value)
    if name in (*TOKEN_LISTS, *IMAGES, "conversations"):
        if name != "image" and not isinstance(value, list):
            raise ValueError(f"must be a list; got {value!r:.60}.")
        return value
    if conversational or name == "messages":
        if not is_conversation(value) or not all("content" in turn or "tool_calls" in turn for turn in value):
            raise ValueError(f"must be a list of messages, each with a `role` and `content`; got {value!r:.60}.")
        last = value[-1]
        said = last.get("tool_calls") or last.get("reasoning_content") or str(last.get("content") or "").strip()
        if name != "prompt" and last["role"] == "assistant" and not said:
            raise ValueError("ends in an empty answer.")
        return value
    if not isinstance(value, str):
        raise ValueError(f"must be text; got {value!r:.60}.")
    if name != "prompt" and not value.strip():
        raise ValueError("is empty.")
    return str(value)


def _number(value: Any) -> float:
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"must be a finite number, such as 7.5; got {value!r:.60}.")
    return number
