"""Stored conversations, in the form that chat templates read. A `ValueError` continues a column's name."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .lists import QUOTED

Turn = dict[str, Any]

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
# What NumPy's print of a list has and Python's has not, and the gap where it leaves out a comma.
_NUMPY = re.compile(rf"({QUOTED.pattern})|array(?=\()|,\s*dtype=\w+|(?<=\}})(\s+)(?=\{{)")


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def parsed(value: Any) -> Any:
    """What a text holds as JSON, or as Python or NumPy prints it. Any other value is left as it is."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(_NUMPY.sub(lambda match: match[1] or "," * bool(match[2]), value.strip()))
    raise ValueError(f"cannot be read: {value!r:.60}. Write it as JSON.")


def turns_in_text(text: str) -> Any:
    """The turns that a text spells out, or else the text."""
    if not _NAMES_A_SPEAKER.search(text):
        return text
    if _BEGINS_AS_TURNS.match(text):
        value = parsed(text)
    else:
        try:
            value = parsed(text)
        except ValueError:
            return text
    return value if _are_turns(value) else text


def standard_turns(value: Any, vision: bool = False) -> Any:
    """A turn or a list of turns as a list of standard ones. Any other value is left as it is."""
    if not _are_turns(value):
        return value
    return [_standard_turn(turn, vision) for turn in (value if isinstance(value, list) else [value])]


def is_untrained(turn: Turn) -> bool:
    return any(turn.get(key) == 0 for key in _WEIGHTS)


def check_weights(turns: list[Turn]) -> None:
    for turn in turns:
        for key in _WEIGHTS:
            if turn.get(key, 1) not in (0, 1):
                raise ValueError(f"has a turn with `{key}` {turn[key]!r}. Only 0 and 1 can be applied.")


def with_arguments_as_text(turns: Any) -> list[Turn]:
    """As OpenAI's API, and a few templates, want the arguments of a tool call."""

    def as_text(call: Mapping[str, Any]) -> dict[str, Any]:
        if "function" in call:
            return {**call, "function": as_text(call["function"])}
        arguments = call.get("arguments", {})
        return {
            **call,
            "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False),
        }

    return [
        turn | {"tool_calls": [*map(as_text, turn["tool_calls"])]} if "tool_calls" in turn else turn for turn in turns
    ]


def _are_turns(value: Any) -> bool:
    def is_turn(item: Any) -> bool:
        if not isinstance(item, dict):
            return False
        said = not {"content", "value", "tool_calls", "function_call"}.isdisjoint(item)
        return said and isinstance(item.get("role") or item.get("from"), str)

    return bool(value) and all(map(is_turn, value if isinstance(value, list) else [value]))


def _standard_turn(given: Mapping[str, Any], vision: bool) -> Turn:
    turn = {key: value for key, value in given.items() if value is not None}
    speaker = turn.pop("role", None) or turn.pop("from")
    role = _ROLES.get(speaker.strip().lower(), speaker)
    content = turn.pop("content") if "content" in turn else turn.pop("value", "")
    calls = turn.pop("tool_calls", None) or turn.pop("function_call", None)
    if role == "function_call":
        role, calls, content = "assistant", content, ""
    if isinstance(content, list) and not vision:
        content = _text_of(content, role)
    if calls:
        turn["tool_calls"] = _standard_calls(parsed(calls), wrap="tool_calls" not in given)
    return {"role": role, "content": content, **turn}


def _text_of(parts: list[Any], role: str) -> Any:
    typed = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    if role == "tool" and not all(isinstance(part, dict) and "type" in part for part in parts):
        return parts  # the tool returned a list
    for part in typed:
        kind = part.get("type", "text") if isinstance(part, dict) else type(part).__name__
        if kind not in _TEXT_PARTS or not isinstance(part.get("text"), str):
            raise ValueError(f"has content of type `{kind}` with no text to use. Images need an `images` column.")
    return "".join(part["text"] for part in typed)


def _standard_calls(calls: Any, wrap: bool) -> list[dict[str, Any]]:
    standard = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise ValueError(f"has a tool call that is no object: {call!r:.60}.")
        if isinstance(text := function.get("arguments"), str):  # as OpenAI's API gives them
            with suppress(ValueError):
                function = function | {"arguments": json.loads(text or "{}")}
        if "function" in call:
            standard.append(call | {"function": function})
        else:
            standard.append({"type": "function", "function": function} if wrap else function)
    return standard
