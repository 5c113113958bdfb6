"""Finding the columns that TRL needs, and checking what is in them."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import JsonValue
from trl.data_utils import extract_prompt

from trl_coverage.errors import SetupError

from .layouts import RESPONSES, SYSTEM, TEMPLATE_INPUTS, holds, naming, standard_row
from .literals import parsed
from .names import columns_of, find_column, plain_name, required_column
from .turns import check_weights, is_conversation, is_empty_answer, is_untrained
from .types import Content, Conversation, Pair, Row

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
    renamed: Mapping[str, str]  # TRL's name -> the user's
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


def without(ignored: Iterable[str], row: Row) -> Row:
    names = set(map(plain_name, ignored))
    return {key: value for key, value in row.items() if plain_name(key) not in names} if names else dict(row)


@dataclass(frozen=True)
class Layout:
    """How one data set's rows become the trainer's.

    All other columns are left out, because TRL picks a format by which names are present: a stray `prompt` beside
    `messages` makes it crash, and a stray `text` beside `completion` takes the end token away from the completion.
    """

    spec: ColumnSpec
    names: tuple[str, ...]  # the format
    extras: tuple[str, ...]
    conversational: bool
    as_is: bool  # tokens or one text, whatever the other columns say

    @classmethod
    def of(cls, first: Row, spec: ColumnSpec, where: str) -> "Layout":
        for name in (*spec.renamed.values(), *spec.numbers):
            required_column(name, first, where)
        row = without(spec.ignored, first)
        names = _first_format(spec, row, where)
        if not (as_is := names is not None and _is_as_is(names, row)):
            row = standard_row(row, spec.renamed, where)
            names = _first_format(spec, row, where)
        if names is None:
            expected = "; or ".join(" + ".join(names) for names in spec.formats)
            keys = ", ".join(f"`{name}_column`" for name in max(spec.formats, key=len))
            raise NoLayout(
                f"{where}: found the columns {columns_of(first)}, but need {expected}. Name yours with {keys}."
            )
        extras = (*spec.numbers, *(TOKEN_LISTS[1:] if "input_ids" in names else ()), *TEMPLATE_INPUTS)
        conversational = not as_is and any(isinstance(row.get(name), list) for name in names)
        return cls(spec, names, tuple(name for name in extras if find_column(name, row)), conversational, as_is)

    def standard(self, row: Row, where: str) -> Row:
        row = without(self.spec.ignored, row)
        return row if self.as_is else standard_row(row, self.spec.renamed, where, self.conversational)

    def read(self, given: Row, where: str, strict: bool = False) -> Row:
        """The row under TRL's names, or an error that says where it is and what is wrong.

        `strict` is for rows that the user can mend. It refuses an empty answer, and two texts without a shared prompt.
        """
        row = self.standard(given, where)
        names = _first_format(self.spec, row, where) if self.conversational and "chosen" in self.names else None
        checked: Row = {}
        for name in (*(names or self.names), *self.extras):
            with naming(where, self.spec.renamed.get(name, name)):
                checked[name] = self._checked(name, _value(name, row, where))
        if strict and (empty := self.empty_answer(checked)):
            why = "ends in an empty answer" if self.conversational else "is empty"
            raise SetupError(f"{where}: `{self.spec.renamed.get(empty, empty)}` {why}.")
        if "chosen" in checked and (strict or self.conversational):
            if "prompt" not in checked and not _begin_alike(checked["chosen"], checked["rejected"]):
                raise SetupError(
                    f"{where}: there is no `prompt` among {columns_of(given)}, and the two responses do not begin with "
                    "a shared one. Name it with `prompt_column`."
                )
            if self.conversational:
                checked |= _pair(checked.get("prompt"), checked["chosen"], checked["rejected"], where)
        self._check_the_rest(row, checked, where)
        return checked

    def empty_answer(self, read: Row) -> str | None:
        """The column, of a row that has been read, that has nothing to learn from."""
        return next((name for name in self.names if name != "prompt" and is_empty_answer(read[name])), None)

    def _checked(self, name: str, value: JsonValue) -> JsonValue | Conversation:
        if name == "tools":
            return json.dumps(parsed(value or None) or [])
        if name == "chat_template_kwargs":
            return parsed(value or None) or {}
        if value is None:
            raise ValueError("is missing.")
        if name in self.spec.numbers:
            return _number(value)
        if name in TOKEN_LISTS:
            if not isinstance(value := parsed(value), list):
                raise ValueError(f"must be a list; got {value!r:.60}.")
            return value
        if self.conversational or name == "messages":
            return _checked_turns(name, value)
        if not isinstance(value, str):
            raise ValueError(f"must be text; got {value!r:.60}.")
        return str(value)

    def _check_the_rest(self, row: Row, checked: Row, where: str) -> None:
        """Refuse a column that says what to train on, and that is not applied."""
        for key, value in row.items():
            if value is not None and key not in checked and (why := self._unapplied(plain_name(key), value, checked)):
                raise SetupError(f"{where}: `{key}` {why} To do without it, remove it, or list it in `ignore_columns`.")
        if "prompt" in checked and not self.conversational and checked.get("tools", "[]") != "[]":
            raise SetupError(f"{where}: `tools` needs conversations, and the row is plain text.")

    def _unapplied(self, name: str, value: object, checked: Row) -> str | None:
        if name in map(plain_name, self.spec.numbers):
            return None
        if name in ROW_WEIGHTS and str(value).strip() not in ("", "1", "1.0", "nan"):
            return f"is {value!r:.60}, but rows cannot be weighted."
        if name == "label" and "completion" in checked and str(value).lower() == "false":
            return "marks the completion as undesirable, and it would be trained on."
        if self.as_is and self.names != ("text",):
            return None
        said = name in _PARTS_OF_A_PROMPT or (self.as_is and name in ("prompt", "output", "response", *RESPONSES))
        if said and isinstance(value, str) and not any(holds(checked.get(each), value) for each in self.names):
            return f"would be left out: {' and '.join(f'`{each}`' for each in self.names)} do not hold its text."
        return None


def _value(name: str, row: Row, where: str) -> JsonValue:
    return row.get(find_column(name, row, where) or name)


def _first_format(spec: ColumnSpec, row: Row, where: str) -> tuple[str, ...] | None:
    return next((names for names in spec.formats if all(_value(name, row, where) is not None for name in names)), None)


def _is_as_is(names: tuple[str, ...], row: Row) -> bool:
    if names == ("text",):
        return find_column("conversations", row) is None
    return len(names) == 1 and names != ("messages",)


def _begin_alike(*responses: Content) -> bool:
    """Without a prompt column, TRL takes the start that both responses share as the prompt."""
    chosen, rejected = (each.split()[0] if isinstance(each, str) else each[0] for each in responses)
    return chosen == rejected


def _pair(prompt: Conversation | None, chosen: Conversation, rejected: Conversation, where: str) -> Pair:
    """Conversations get their prompt here, since TRL would round the numbers in them as it finds it."""
    if prompt is None:
        pair: Pair = extract_prompt({"chosen": chosen, "rejected": rejected})
    else:
        repeated = len(prompt) if chosen[: len(prompt)] == rejected[: len(prompt)] == prompt else 0
        pair = Pair(prompt=prompt, chosen=chosen[repeated:], rejected=rejected[repeated:])
    if not all(pair.values()):
        raise SetupError(f"{where}: a pair needs a prompt, and after it two responses.")
    if any(map(is_untrained, pair["chosen"] + pair["rejected"])):
        raise SetupError(f"{where}: a response has a turn of `weight` 0, but a pair is compared whole.")
    return pair


def _checked_turns(name: str, value: object) -> Conversation:
    if not is_conversation(value) or not all("content" in turn for turn in value):
        raise ValueError(f"must be a list of messages, each with a `role` and `content`; got {value!r:.60}.")
    check_weights(value)
    answers = [turn for turn in value if turn["role"] == "assistant"]
    if name in ("messages", "completion") and answers and all(map(is_untrained, answers)):
        raise ValueError("has no answer to train on: each has `weight` 0.")
    return value


def _number(value: JsonValue) -> float:
    with suppress(ValueError):
        if isinstance(value, str | int | float) and math.isfinite(number := float(value)):
            return number
    raise ValueError(f"must be a finite number, such as 7.5; got {value!r:.60}.")
