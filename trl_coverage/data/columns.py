"""Finding the columns that TRL needs, and checking what is in them."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trl.data_utils import extract_prompt

from trl_coverage.errors import SetupError, did_you_mean

from .layouts import IMAGES, RESPONSES, SYSTEM, TEMPLATE_INPUTS, Row, holds, naming, standard_row
from .names import columns_of, find_column, plain_name
from .turns import REASONING, check_weights, is_conversation, is_untrained, parsed

TOKEN_LISTS = ("input_ids", "labels", "completion_mask", "assistant_masks", "seq_lengths")
_PARTS_OF_A_PROMPT = (*SYSTEM, "instruction", "input", "context")
ROW_WEIGHTS = ("weight", "sample_weight", "loss_weight")
_PAIR, _IMPLICIT = ("prompt", "chosen", "rejected"), ("chosen", "rejected")


class NoLayout(SetupError):
    """The data has none of the sets of columns that a job can use."""


@dataclass(frozen=True)
class ColumnSpec:
    """The columns that a job needs, under TRL's names."""

    formats: tuple[tuple[str, ...], ...]  # the first that the data has in full is used
    renamed: Mapping[str, str] = field(default_factory=dict)  # TRL's name -> the user's
    numbers: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


def sft_columns(renamed: Mapping[str, str], text_field: str, ignored: Iterable[str] = ()) -> ColumnSpec:
    pair, text = ("prompt", "completion"), (text_field,)
    formats = [text, pair, ("messages",)] if text_field != "text" else [pair, ("messages",), text]
    return ColumnSpec((pair,) if renamed else (("input_ids",), *formats), renamed, ignored=tuple(ignored))


def preference_columns(
    renamed: Mapping[str, str], reward_columns: Iterable[str], ignored: Iterable[str] = ()
) -> ColumnSpec:
    formats = (_PAIR,) if "prompt" in renamed else (_PAIR, _IMPLICIT)
    return ColumnSpec(formats, renamed, tuple(reward_columns), tuple(ignored))


def without(ignored: Iterable[str], row: Mapping[str, Any]) -> Row:
    names = set(map(plain_name, ignored))
    return {key: value for key, value in row.items() if plain_name(key) not in names} if names else dict(row)


@dataclass(frozen=True)
class Layout:
    """How one data set's rows become the trainer's.

    All other columns are left out, because TRL picks a format by which names are present: a stray `prompt` beside
    `messages` makes it crash, and a stray `text` beside `completion` takes the end token away from the completion.
    """

    wanted: ColumnSpec
    names: tuple[str, ...]  # the format
    extras: tuple[str, ...]
    conversational: bool
    as_is: bool  # tokens or one text, whatever the other columns say

    @classmethod
    def of(cls, first: Mapping[str, Any], wanted: ColumnSpec, where: str) -> "Layout":
        for name in (*wanted.renamed.values(), *wanted.numbers):
            if find_column(name, first, where) is None:
                raise SetupError(f"{where}: no column `{name}` among {columns_of(first)}.{did_you_mean(name, first)}")
        row = without(wanted.ignored, first)
        names = _first_format(wanted, row, where)
        if not (as_is := names is not None and _is_as_is(names, row)):
            row = standard_row(row, wanted.renamed, where)
            names = _first_format(wanted, row, where)
        if names is None:
            expected = "; or ".join(" + ".join(names) for names in wanted.formats)
            keys = ", ".join(f"`{name}_column`" for name in max(wanted.formats, key=len))
            raise NoLayout(
                f"{where}: found the columns {columns_of(first)}, but need {expected}. Name yours with {keys}."
            )
        extras = (*wanted.numbers, *(TOKEN_LISTS[1:] if "input_ids" in names else ()), *TEMPLATE_INPUTS)
        conversational = not as_is and any(isinstance(row.get(name), list) for name in names)
        return cls(wanted, names, tuple(name for name in extras if find_column(name, row)), conversational, as_is)

    def standard(self, row: Mapping[str, Any], where: str) -> Row:
        row = without(self.wanted.ignored, row)
        return row if self.as_is else standard_row(row, self.wanted.renamed, where, self.conversational)

    def read(self, given: Mapping[str, Any], where: str, strict: bool = True) -> Row:
        """The row under TRL's names, or an error that says where it is and what is wrong.

        Unless `strict`, an empty answer passes, as it does in TRL: a user cannot mend a published data set.
        """
        row = self.standard(given, where)
        names = _first_format(self.wanted, row, where) if self.conversational and "chosen" in self.names else None
        checked = {}
        for name in (*(names or self.names), *self.extras):
            with naming(where, self.wanted.renamed.get(name, name)):
                value = row[name] if name in row else row.get(find_column(name, row, where) or name)
                checked[name] = self._checked(name, value, strict)
        if "chosen" in checked:
            checked |= self._explicit(checked, given, where, strict)
        self._check_the_rest(row, checked, where)
        return checked

    def _checked(self, name: str, value: Any, strict: bool) -> Any:
        if name == "tools":
            return json.dumps(parsed(value or None) or [])
        if name == "chat_template_kwargs":
            return parsed(value or None) or {}
        if value is None:
            raise ValueError("is missing.")
        if name in self.wanted.numbers:
            return _number(value)
        if name in TOKEN_LISTS:
            if not isinstance(value := parsed(value), list):
                raise ValueError(f"must be a list; got {value!r:.60}.")
            return value
        if self.conversational or name == "messages":
            return _checked_turns(name, value, strict)
        if not isinstance(value, str):
            raise ValueError(f"must be text; got {value!r:.60}.")
        if strict and name != "prompt" and not value.strip():
            raise ValueError("is empty.")
        return str(value)

    def _explicit(self, pair: Row, given: Mapping[str, Any], where: str, strict: bool) -> Row:
        """Conversations get their prompt here, since TRL would round the numbers in them as it finds it."""
        chosen, rejected = pair["chosen"], pair["rejected"]
        if "prompt" not in pair and (strict or self.conversational) and not _begin_alike(chosen, rejected):
            raise SetupError(
                f"{where}: there is no `prompt` among {columns_of(given)}, and the two responses do not begin with a "
                "shared one. Name it with `prompt_column`."
            )
        if not self.conversational:
            return pair
        if "prompt" not in pair:
            pair = extract_prompt(pair)
        elif chosen[: (length := len(pair["prompt"]))] == rejected[:length] == pair["prompt"]:
            pair = {"prompt": pair["prompt"], "chosen": chosen[length:], "rejected": rejected[length:]}
        if not all(pair[name] for name in _PAIR):
            raise SetupError(f"{where}: a pair needs a prompt, and after it two responses.")
        if any(map(is_untrained, pair["chosen"] + pair["rejected"])):
            raise SetupError(f"{where}: a response has a turn of `weight` 0, but a pair is compared whole.")
        return pair

    def _check_the_rest(self, row: Row, checked: Row, where: str) -> None:
        """Refuse a column that says what to train on, and that is not applied."""
        for key, value in row.items():
            if value is None or key in checked or not (why := self._unapplied(plain_name(key), value, checked)):
                continue
            raise SetupError(f"{where}: `{key}` {why} To do without it, remove it, or list it in `ignore_columns`.")
        if "prompt" in checked and not self.conversational and checked.get("tools", "[]") != "[]":
            raise SetupError(f"{where}: `tools` needs conversations, and the row is plain text.")

    def _unapplied(self, name: str, value: Any, checked: Row) -> str | None:
        if name in map(plain_name, self.wanted.numbers):
            return None
        if name in ROW_WEIGHTS and str(value).strip() not in ("", "1", "1.0", "nan"):
            return f"is {value!r:.60}, but rows cannot be weighted."
        if name == "label" and "completion" in checked and str(value).lower() == "false":
            return "marks the completion as undesirable, and it would be trained on."
        if self.as_is and self.names != ("text",):
            return None
        said = name in _PARTS_OF_A_PROMPT or (self.as_is and name in ("output", "response", *RESPONSES))
        if said and isinstance(value, str) and not any(holds(checked.get(each), value) for each in self.names):
            return f"would be left out: {' and '.join(f'`{each}`' for each in self.names)} do not hold its text."
        return None


def has_images(row: Mapping[str, Any]) -> bool:
    return any(name in row for name in IMAGES)


def _first_format(wanted: ColumnSpec, row: Mapping[str, Any], where: str) -> tuple[str, ...] | None:
    def has(name: str) -> bool:
        return row.get(find_column(name, row, where) or name) is not None

    return next((names for names in wanted.formats if all(map(has, names))), None)


def _is_as_is(names: tuple[str, ...], row: Mapping[str, Any]) -> bool:
    if names == ("text",):
        return find_column("conversations", row) is None
    return len(names) == 1 and names != ("messages",)


def _begin_alike(chosen: Any, rejected: Any) -> bool:
    """Without a prompt column, TRL takes the start that both responses share as the prompt."""
    return chosen.split()[0] == rejected.split()[0] if isinstance(chosen, str) else chosen[0] == rejected[0]


def _checked_turns(name: str, value: Any, strict: bool) -> Any:
    if not is_conversation(value) or not all("content" in turn for turn in value):
        raise ValueError(f"must be a list of messages, each with a `role` and `content`; got {value!r:.60}.")
    check_weights(value)
    answers = [turn for turn in value if turn["role"] == "assistant"]
    if name in ("messages", "completion") and answers and all(map(is_untrained, answers)):
        raise ValueError("has no answer to train on: each has `weight` 0.")
    last = value[-1]
    said = any(last.get(key) for key in ("tool_calls", *REASONING)) or str(last["content"]).strip()
    if strict and name != "prompt" and last["role"] == "assistant" and not said:
        raise ValueError("ends in an empty answer.")
    return value


def _number(value: Any) -> float:
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"must be a finite number, such as 7.5; got {value!r:.60}.")
    return number
