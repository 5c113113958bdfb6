"""Evaluation rows, gathered by prompt."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sized
from copy import copy
from dataclasses import dataclass, field
from itertools import chain, islice

from pydantic import JsonValue

from trl_coverage.core.terminal import warn_once
from trl_coverage.errors import SetupError

from .files import read_rows
from .hub import open_split, placed_rows, rows_of
from .layouts import TEMPLATE_INPUTS, has_turns_in_columns, standard_row
from .lists import answer_texts, as_list
from .names import columns_of, find_column, is_given, plain_name
from .sources import Source, name_of
from .tables import Cell
from .turns import is_conversation, text_of
from .types import Content, Conversation, JsonObject, Row, Rows

MOST_STREAMED_ROWS = 10_000
_NUMBERS = re.compile(r"\[\s*-?\d[\d\s.,-]*\]")
ANSWER_COLUMNS = ("answers", "answer", "solution")
# The columns that scoring reads, under whatever letter case.
_SCORED = ("references", "clusters", *ANSWER_COLUMNS)


@dataclass
class Prompt:
    content: Content
    template_kwargs: JsonObject
    where: str  # its first row
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.id = prompt_key(self.content, self.template_kwargs)

    def values(self, column: str) -> list[JsonValue]:
        """A column over all of this prompt's rows."""
        return [row[column] for row in self.rows if is_given(row.get(column))]

    def references(self) -> list[str]:
        """Every reference text, repeats included."""
        listed = [text for texts in self.values("references") for text in as_list(texts, self.where)]
        completions = [row["completion"] for row in self.rows if is_given(row.get("completion")) and _is_wanted(row)]
        return _texts(listed) or _texts(completions or self.values("chosen"))

    def pairs(self) -> list[tuple[str, str]]:
        """The chosen and the rejected text of each row in which both are replies to this prompt."""
        sides = ([row.get("chosen"), row.get("rejected")] for row in self.rows)
        texts = (_texts(each) for each in sides if _are_single_replies(*each))
        return sorted((each[0], each[1]) for each in texts if len(each) == 2)

    def aliases(self) -> list[str]:
        """The ways to write the right answer."""
        if cell := next((v for v in self.values("answers") if isinstance(v, Cell) and _NUMBERS.fullmatch(v)), None):
            raise SetupError(
                f"{self.where}: {cell} could be one answer or several. Put each in double quotes, in a JSON list."
            )
        values = next((values for column in ANSWER_COLUMNS if (values := self.values(column))), [])
        aliases = [alias for value in values for alias in answer_texts(value, self.where)] or self.references()
        return [alias for alias in dict.fromkeys(aliases) if alias.strip()]

    def references_key(self) -> str:
        """Equal for prompts with the same references and answers, in whatever order."""
        columns = ("clusters", *ANSWER_COLUMNS)
        return fingerprint([sorted(self.references()), *(sorted(set(map(str, self.values(c)))) for c in columns)])

    def template_columns(self) -> JsonObject:
        """The columns from which `read_prompt` gives this prompt's `template_kwargs` again."""
        return {"chat_template_kwargs": self.template_kwargs} if self.template_kwargs else {}

    def with_template_defaults(self, defaults: JsonObject) -> "Prompt":
        """Its id stays the same."""
        changed = copy(self)
        changed.template_kwargs = defaults | self.template_kwargs
        return changed

    def __str__(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(f"{message['role']}: {message.get('content')}" for message in self.content)


def fingerprint(value: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def prompt_key(prompt: Content, template_kwargs: JsonObject | None = None) -> str:
    return fingerprint([prompt, template_kwargs] if template_kwargs else prompt)


def prompts_in_dataset(name: str, config: str | None, split: str, renamed: Mapping[str, str]) -> list[Prompt]:
    return gather_prompts(rows_of(open_split(name, config, split), name), renamed, name)


def prompts_in_file(source: Source, renamed: Mapping[str, str]) -> list[Prompt]:
    return gather_prompts(read_rows(source), renamed, name_of(source))


def gather_prompts(
    rows: Rows, renamed: Mapping[str, str] | None = None, name: str = "The evaluation data"
) -> list[Prompt]:
    """One `Prompt` for each distinct prompt, in order of appearance. `renamed` maps our column names to the user's."""
    prompts: dict[str, Prompt] = {}
    empty, first_empty = 0, ""
    listed = list(rows)
    # As in training, one row's system prompt makes conversations of all.
    as_chat = any(
        has_turns_in_columns(row) and is_conversation(standard_row(row, renamed or {}, where).get("prompt"))
        for where, row in listed
    )
    for where, row in listed:
        prompt = read_prompt(where, row, renamed or {}, as_chat)
        if "completion" in prompt.rows[0] and _is_wanted(prompt.rows[0]) and not prompt.references():
            empty, first_empty = empty + 1, first_empty or where
        if (first := prompts.setdefault(prompt.id, prompt)) is not prompt:
            first.rows += prompt.rows
    if not prompts:
        raise SetupError(f"{name} has no rows.")
    if empty:
        warn_once(f"{empty} row(s) have an empty completion, which is no reference. The first is {first_empty}.")
    if {str(row.get("label")) for each in prompts.values() for row in each.rows if "completion" in row} == {"0", "1"}:
        warn_once(f"{name}: completions with `label` 0 count as references. If they are undesirable, write `false`.")
    kept = [each for each in prompts.values() if not _is_only_unwanted(each)]
    if 0 < len(kept) < len(prompts):
        warn_once(f"{len(prompts) - len(kept)} prompt(s) have only completions with `label: false`, and are left out.")
    return kept or list(prompts.values())


def held_out_prompts(
    data: Iterable[Row] | Mapping[str, Iterable[Row]], renamed: Mapping[str, str] | None = None
) -> list[Prompt]:
    """From a data set, a list of rows or a dict of either. Of a stream, only the first rows are read."""
    parts: Iterable[Iterable[Row]] = data.values() if isinstance(data, Mapping) else [data]
    rows = (
        islice(placed_rows(part, "The evaluation data"), None if isinstance(part, Sized) else MOST_STREAMED_ROWS)
        for part in parts
    )
    return gather_prompts(chain.from_iterable(rows), renamed)


def has_conversations(prompts: Iterable[Prompt]) -> bool:
    return any(isinstance(prompt.content, list) for prompt in prompts)


def at_most(prompts: list[Prompt], count: int | None) -> list[Prompt]:
    """A pseudo-random choice, by id: the same in every run and any row order, and a larger one includes a smaller."""
    return sorted(prompts, key=lambda prompt: prompt.id)[:count]


def read_prompt(where: str, row: Row, renamed: Mapping[str, str], as_chat: bool = False) -> Prompt:
    standard = standard_row(row, renamed, where, as_chat)
    named = {**row, **standard}  # a verifier may read any column
    named = {key: value for key, value in named.items() if key not in ("prompt", "history")}  # but these are `content`
    for name in _SCORED:
        if name not in renamed and (source := find_column(name, row, where)):
            named[name] = row[source]
    content = standard.get("prompt")
    # A whole conversation is its own prompt, up to the assistant's last turn.
    whole: Conversation = next(filter(is_conversation, map(standard.get, ("messages", "chosen"))), [])
    if whole and not isinstance(content, list):
        if whole[-1]["role"] != "assistant":
            content = whole
        elif len(whole) > 1:
            content = whole[:-1]
            named["completion"] = standard.get("completion", whole[-1:])
    if not content or not (isinstance(content, str) or is_conversation(content)):
        raise SetupError(
            f"{where}: found no prompt among {columns_of(row)}. It must be text or a list of messages, in a "
            "column named `prompt` or by `prompt_column`."
        )
    tools, options = (standard.get(name) for name in TEMPLATE_INPUTS)
    return Prompt(content, {**({"tools": tools} if tools else {}), **(options or {})}, where, [named])


def _are_single_replies(chosen: object, rejected: object) -> bool:
    """Not so where they part before their last turn, or go on from the prompt for several turns."""
    before, others = (each[:-1] if is_conversation(each) else [] for each in (chosen, rejected))
    return before == others and not (before and before[0]["role"] == "assistant")


def _is_only_unwanted(prompt: Prompt) -> bool:
    has_no_good_one = all("completion" in row and not _is_wanted(row) for row in prompt.rows)
    return has_no_good_one and not any(map(prompt.values, _SCORED))


def _is_wanted(row: Row) -> bool:
    """KTO's data marks an undesirable completion."""
    return not any(plain_name(name) == "label" and str(value).lower() == "false" for name, value in row.items())


def _texts(responses: Iterable[object]) -> list[str]:
    texts = (text_of(each[-1]) if is_conversation(each) else str(each) for each in responses if is_given(each))
    return [text for text in texts if text.strip()]
