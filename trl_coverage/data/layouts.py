"""A row of any layout in use (TRL's, ShareGPT's, Alpaca's or OpenAI's), in TRL's."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

from pydantic import JsonValue

from trl_coverage.errors import SetupError

from .literals import parsed
from .names import find_column, is_given, plain_name, required_column
from .tables import Cell
from .turns import is_conversation, joined_text, standard_turns, text_of
from .types import Conversation, Row, Turn

RESPONSES = ("completion", "chosen", "rejected")
TEXT_OR_MESSAGES = ("prompt", *RESPONSES, "messages")
TEMPLATE_INPUTS = ("tools", "chat_template_kwargs")
IMAGES = ("image", "images")
SYSTEM = ("system", "system_prompt", "system_message")
_SHAREGPT = ("conversations", "conversation")
_ALPACA = ("instruction", "input", "context", "output", "response", "history")
_OPENAI = ("preferred_output", "non_preferred_output", "functions")
# `standard_row` passes every other column through untouched, and of those looks only at `IMAGES`.
LAYOUT_COLUMNS = (*TEXT_OR_MESSAGES, *TEMPLATE_INPUTS, *SYSTEM, *_SHAREGPT, *_ALPACA, *_OPENAI)


def standard_row(row: Row, renamed: Mapping[str, str], where: str, as_chat: bool = False) -> Row:
    """The columns that make the prompt and the responses come under TRL's names, and all others stay.

    `renamed` maps our column names to the user's. With `as_chat`, a prompt and responses in plain text become turns.
    """
    try:
        sources = _sources(tuple(row), tuple(renamed.items()))
    except SetupError as error:
        raise SetupError(f"{where}{error}") from None
    found = {name: row[source] for name, source in sources.items() if is_given(row[source])}
    _unpack_openai(found, where)
    _read_conversations(found, where, vision=any(row.get(name) for name in IMAGES))
    _join_alpaca(found, named=plain_name(renamed.get("prompt", "")) == "instruction")
    _find_prompt(found)
    with naming(where, "history"):
        _add_earlier_turns(found, where, as_chat)
    taken = set(sources.values())
    return {key: value for key, value in row.items() if key not in taken and key not in sources} | found


@contextmanager
def naming(where: str, column: str) -> Iterator[None]:
    """Turn a `ValueError` that continues a column's name into a whole message."""
    try:
        yield
    except SetupError:
        raise
    except ValueError as error:
        raise SetupError(f"{where}: `{column}` {error}") from None


def holds(value: object, text: str) -> bool:
    """Whether a text, or a turn of a conversation, has `text` in it, spacing aside."""
    if is_conversation(value):
        return any(holds(text_of(turn), text) for turn in value)
    return isinstance(value, str) and " ".join(text.split()) in " ".join(value.split())


def has_turns_in_columns(row: Row) -> bool:
    """Whether it has a column that may turn plain text into a conversation."""
    return any(plain_name(key) in (*SYSTEM, "history") for key in row)


@lru_cache(maxsize=256)
def _sources(keys: tuple[str, ...], renamed: tuple[tuple[str, str], ...]) -> dict[str, str]:
    sources = {name: required_column(column, keys, "") for name, column in renamed}
    free = [key for key in keys if key not in sources.values()]
    return {name: source for name in LAYOUT_COLUMNS if (source := find_column(name, free, ""))} | sources


def _unpack_openai(row: Row, where: str) -> None:
    if "preferred_output" in row and "non_preferred_output" in row:
        with naming(where, "input"):
            if not isinstance(given := parsed(row.pop("input", None)), dict) or "messages" not in given:
                raise ValueError("must be an object with `messages`.")
        row.update(prompt=given["messages"], chosen=row.pop("preferred_output"))
        row.update(rejected=row.pop("non_preferred_output"))
        if given.get("tools"):
            row["tools"] = given["tools"]


def _read_conversations(row: Row, where: str, vision: bool) -> None:
    bare_tools = "conversations" in row
    for name in (*TEXT_OR_MESSAGES, *_SHAREGPT):
        if isinstance(value := row.get(name), Cell | list | dict) or (value and name in ("messages", *_SHAREGPT)):
            with naming(where, name):
                row[name] = standard_turns(value, vision) or value
    for name in _SHAREGPT:
        if "messages" not in row and (is_conversation(row.get(name)) or row.get("conversations")):
            row["messages"] = row.pop(name)
    if "functions" in row and "tools" not in row and "messages" in row:
        row["tools"], bare_tools = row.pop("functions"), True
    for name, kind in zip(TEMPLATE_INPUTS, (list, dict), strict=True):
        if name in row:
            with naming(where, name):
                if not isinstance(value := parsed(row[name] or None) or kind(), kind):
                    raise ValueError(f"must be a JSON {'list' if kind is list else 'object'}; got {value!r:.60}.")
            row[name] = value
    if "tools" in row:
        row["tools"] = [_standard_tool(tool, bare_tools) for tool in row["tools"]]


def _standard_tool(tool: JsonValue, bare: bool) -> JsonValue:
    return {"type": "function", "function": tool} if bare and isinstance(tool, dict) and "name" in tool else tool


def _join_alpaca(row: Row, named: bool) -> None:
    if not named:
        if "instruction" not in row or "prompt" in row or "messages" in row:
            return
        row["prompt"] = row.pop("instruction")
    if isinstance(row.get("prompt"), str):
        more = [row.pop(name) for name in ("input", "context") if name in row]
        texts = [each if isinstance(each, str) else json.dumps(each, ensure_ascii=False, default=str) for each in more]
        row["prompt"] = "\n\n".join(filter(str.strip, [row["prompt"], *texts]))
    if "completion" not in row and (answer := next((name for name in ("output", "response") if name in row), None)):
        row["completion"] = row.pop(answer)


def _is_whole(value: object) -> bool:
    return is_conversation(value) and len(value) > 1 and value[0]["role"] != "assistant"


def _find_prompt(row: Row) -> None:
    has_responses, messages = any(name in row for name in RESPONSES), row.get("messages")
    if _is_whole(row.get("chosen")) or (not has_responses and _is_whole(messages)):
        if isinstance(row.get("prompt"), str):
            del row["prompt"]  # UltraChat and UltraFeedback: the conversations already begin with it
    elif has_responses and "prompt" not in row and is_conversation(messages) and messages[-1]["role"] != "assistant":
        row["prompt"] = row.pop("messages")


def _add_earlier_turns(row: Row, where: str, as_chat: bool) -> None:
    """Put the system prompt and the history first. Either makes plain text a conversation."""
    wholes = [name for name in ("chosen", "rejected") if "prompt" not in row and _is_whole(row.get(name))]
    if not (openings := [name for name in ("prompt", "messages", *wholes) if name in row]):
        return
    history = _history(row.pop("history", None))
    column = next((name for name in SYSTEM if isinstance(row.get(name), str | list) and row[name]), "")
    with naming(where, column):
        system = joined_text(row.pop(column)) if column else ""
    opening = row[openings[0]]
    if not system.strip() or holds(opening[:1] if is_conversation(opening) else opening, system):  # it is there already
        system = ""
    parts = [name for name in ("prompt", *RESPONSES) if name in row and "prompt" in row]
    if as_chat or system or history or any(is_conversation(row[name]) for name in parts):
        for name in parts:
            if isinstance(row[name], str):
                row[name] = [Turn(role="user" if name == "prompt" else "assistant", content=str(row[name]))]
    for name in openings:
        if (system or history) and is_conversation(turns := row[name]):
            own = turns[:1] if turns[0]["role"] == "system" else []
            if own and system:
                raise SetupError(f"{where}: `{column}` differs from the system turn of `{name}`. Keep one of them.")
            first = [Turn(role="system", content=str(system))] if system else own
            row[name] = [*first, *history, *turns[len(own) :]]


def _history(value: JsonValue) -> Conversation:
    pairs = parsed(value or None) or []
    if turns := standard_turns(pairs):
        return turns
    return [turn for pair in (pairs if isinstance(pairs, list) else [pairs]) for turn in _exchange(pair)]


def _exchange(pair: JsonValue) -> Conversation:
    match pair:
        case [str(question), str(answer)]:
            return [Turn(role="user", content=question), Turn(role="assistant", content=answer)]
    raise ValueError(f"must be a list of turns, or of [question, answer] pairs; got {pair!r:.60}.")
