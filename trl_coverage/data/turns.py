"""Stored conversations, in the form that chat templates read. A `ValueError` continues a column's name."""

import json
import re
from contextlib import suppress
from typing import TypeGuard, cast

from pydantic import JsonValue

from .literals import parsed
from .types import Conversation, JsonObject, Turn

REASONING = ("reasoning_content", "thinking", "reasoning")
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), "function_call"),
}
_WEIGHTS = ("weight", "loss", "train", "training")
_TEXT_PARTS = ("text", "input_text", "output_text")
_BEGINS_AS_TURNS = re.compile(r"""\s*(\[\s*)?\{\s*["'](role|from|content|value)["']\s*:""")
_NAMES_A_SPEAKER = re.compile(rf"""["'](role|from)["']\s*:\s*["']({"|".join(_ROLES)})["']""", re.IGNORECASE)


def is_conversation(value: object) -> TypeGuard[Conversation]:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def standard_turns(value: JsonValue, vision: bool = False) -> Conversation | None:
    """From a turn, a list of turns or a text that spells them out. None for any other value."""
    if isinstance(value, str) and _NAMES_A_SPEAKER.search(value):
        try:
            value = parsed(value)
        except ValueError:
            if _BEGINS_AS_TURNS.match(str(value)):  # else it is prose that quotes a turn
                raise
    items = value if isinstance(value, list) else [value]
    turns = list(filter(_is_turn, items))
    return [_standard_turn(turn, vision) for turn in turns] if turns and len(turns) == len(items) else None


def text_of(turn: Turn) -> str:
    """Without its images."""
    content = turn.get("content")
    if isinstance(content, list):
        return "\n".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return "" if content is None else str(content)


def joined_text(content: str | list[JsonValue]) -> str:
    """Of content that must be all text."""
    return content if isinstance(content, str) else "".join(map(_text_of_part, content))


def is_empty_answer(value: object) -> bool:
    """Whether it is a blank text, or a conversation that ends in one from the assistant."""
    if not is_conversation(value):
        return isinstance(value, str) and not value.strip()
    last = value[-1]
    return last["role"] == "assistant" and not (text_of(last).strip() or any(map(last.get, ("tool_calls", *REASONING))))


def is_untrained(turn: Turn) -> bool:
    return any(turn.get(key) == 0 for key in _WEIGHTS)


def check_weights(turns: Conversation) -> None:
    for turn in turns:
        for key in _WEIGHTS:
            if turn.get(key, 1) not in (0, 1):
                raise ValueError(f"has a turn with `{key}` {turn.get(key)!r}. Only 0 and 1 can be applied.")


def with_arguments_as_text(turns: Conversation) -> Conversation:
    """As OpenAI's API, and a few templates, want the arguments of a tool call."""

    def as_text(call: JsonObject) -> JsonObject:
        if isinstance(function := call.get("function"), dict):
            return call | {"function": as_text(function)}
        given = call.get("arguments", {})
        return call | {"arguments": given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)}

    return [
        turn | {"tool_calls": [*map(as_text, turn["tool_calls"])]} if "tool_calls" in turn else turn for turn in turns
    ]


def _is_turn(item: JsonValue) -> TypeGuard[JsonObject]:
    if not isinstance(item, dict) or {"content", "value", "tool_calls", "function_call"}.isdisjoint(item):
        return False
    return isinstance(item.get("role") or item.get("from"), str)


def _standard_turn(given: JsonObject, vision: bool) -> Turn:
    turn: JsonObject = {key: value for key, value in given.items() if value is not None}
    speaker = str(turn.pop("role", None) or turn.pop("from"))
    role = _ROLES.get(speaker.strip().lower(), speaker)
    if role == "user" and turn.keys().isdisjoint(("content", "value")):
        raise ValueError("has a turn of the user's whose `content` is null.")
    content = turn.pop("content") if "content" in turn else turn.pop("value", "")
    calls = turn.pop("tool_calls", None) or turn.pop("function_call", None)
    if role == "function_call":
        role, calls, content = "assistant", content, ""
    if isinstance(content, list) and not vision:
        is_result = role == "tool" and not all(isinstance(part, dict) and "type" in part for part in content)
        content = content if is_result else joined_text(content)
    if calls:
        listed, wrap = parsed(calls), "tool_calls" not in given
        turn["tool_calls"] = [_standard_call(call, wrap) for call in (listed if isinstance(listed, list) else [listed])]
    return cast(Turn, {"role": role, "content": content, **turn})


def _text_of_part(part: JsonValue) -> str:
    if isinstance(part, str):
        return part
    kind, text = (part.get("type", "text"), part.get("text")) if isinstance(part, dict) else (type(part).__name__, None)
    if kind not in _TEXT_PARTS or not isinstance(text, str):
        raise ValueError(f"has content of type `{kind}` with no text to use. Images need an `images` column.")
    return text


def _standard_call(call: JsonValue, wrap: bool) -> JsonObject:
    if not isinstance(call, dict) or not isinstance(function := call.get("function", call), dict):
        raise ValueError(f"has a tool call that is no object: {call!r:.60}.")
    if isinstance(text := function.get("arguments"), str):  # as OpenAI's API gives them
        with suppress(ValueError):
            function = function | {"arguments": json.loads(text or "{}")}
    if "function" in call:
        return call | {"function": function}
    return {"type": "function", "function": function} if wrap else function
