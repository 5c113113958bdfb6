"""Turning the text of a recipe or a flag into the type of its field."""

import json
import math
from dataclasses import is_dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from trl_coverage.errors import did_you_mean

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a mapping"}


def convert(value: Any, annotation: Any, choices: Any = None) -> Any:
    """`value` as `annotation`. The ValueError's text continues a sentence that starts with the key."""
    options = list(get_args(annotation)) if get_origin(annotation) in (Union, UnionType) else [annotation]
    if NoneType in options:
        options.remove(NoneType)
        if value is None or value == "null" or (value in ("none", "None") and str not in options):
            return None
    for option in options:
        if isinstance(option, type) and issubclass(option, Enum):
            choices, options = [member.value for member in option], [str]
    # Text fits anything typed, so it is tried last.
    for option in sorted(options, key=lambda option: (option is str, get_origin(option) is list)):
        if get_origin(option) is list and str in options and isinstance(value, str):
            continue
        try:
            converted = _as(option, value)
        except (TypeError, ValueError):
            continue
        _check_choice(converted, choices)
        return converted
    expected = " or ".join(map(_describe, options))
    raise ValueError(f"must be {expected}; got {'nothing' if value is None else repr(value)}.")


def _as(kind: Any, value: Any) -> Any:
    origin = get_origin(kind) or kind
    if origin is list:
        return [convert(item, get_args(kind)[0]) for item in (value if isinstance(value, list) else [value])]
    if origin is dict or is_dataclass(origin):
        mapping = json.loads(value) if isinstance(value, str) else value
        if isinstance(mapping, dict):
            return mapping if origin is dict else kind(**mapping)
    elif isinstance(value, str):
        if origin is str:
            return value
        if origin in (bool, Literal) and value.lower() in _BOOLEANS:
            return _BOOLEANS[value.lower()]
        if origin is float and math.isfinite(float(value)):
            return float(value)
        if origin is int and float(value).is_integer():
            return int(value) if value.isdecimal() else int(float(value))
    raise ValueError


def _check_choice(value: Any, choices: Any) -> None:
    for item in value if isinstance(value, list) else [value]:
        if choices and isinstance(item, str) and item not in choices:
            names = [str(choice) for choice in choices]
            raise ValueError(f"must be one of {', '.join(names)}; got {item!r}.{did_you_mean(item, names)}")


def _describe(kind: Any) -> str:
    if get_origin(kind) is list:
        return f"a list, each item {_describe(get_args(kind)[0])}"
    if isinstance(kind, type) and is_dataclass(kind):
        return f"a mapping with keys among {', '.join(kind.__dataclass_fields__)}"
    return _NAMES.get(get_origin(kind) or kind, str(kind))
