"""Turning the text of a recipe or a flag into the type of its field."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, ConfigDict, FiniteFloat, Json, JsonValue, TypeAdapter
from pydantic_core import from_json

from trl_coverage.errors import did_you_mean

_READ_AS: dict[object, object] = {
    int: int | Annotated[FiniteFloat, AfterValidator(TypeAdapter(int).validate_python)],  # the second reads `1e3`
    float: FiniteFloat,
    dict: dict | Json[dict],
    Literal: bool,  # the only one is a `Literal[False]`
}
_NULL = ("null", "none", "None")
_NAMES: dict[object, str] = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def convert(value: JsonValue, annotation: object, choices: Collection[object] = ()) -> object:
    """`value` as `annotation`. The ValueError's text continues a sentence that starts with the key."""
    options = _options(annotation)
    if NoneType in options:
        options.remove(NoneType)
        if value is None or value == "null" or (value in ("none", "None") and str not in options):
            return None
    for option in options:
        if isinstance(option, type) and issubclass(option, Enum):
            choices, options = [member.value for member in option], [str]
    if isinstance(value, str) and value.startswith("{") and any(dict in (each, get_origin(each)) for each in options):
        try:
            return from_json(value)
        except ValueError as error:  # without the text, which may hold a token
            raise ValueError(f"is not valid JSON: {error}.") from None
    # Text fits anything typed, so only a list comes after it.
    for option in sorted(options, key=lambda option: (get_origin(option) is list, option is str)):
        with suppress(TypeError, ValueError):
            converted = TypeAdapter(_reader(option), config=ConfigDict(use_enum_values=True)).validate_python(value)
            break
    else:
        expected = " or ".join(map(_describe, options))
        raise ValueError(f"must be {expected}; got {'nothing' if value is None else repr(value)}.")
    names = [str(choice) for choice in choices]
    for item in _listed(converted):
        if choices and isinstance(item, str) and item not in choices:
            raise ValueError(f"must be one of {', '.join(names)}; got {item!r}.{did_you_mean(item, names)}")
    return converted


def described(annotation: object) -> str:
    """What a key of this type takes, in words."""
    kinds = (str if get_origin(each) is Literal else each for each in _options(annotation) if each is not NoneType)
    return " or ".join(dict.fromkeys("a list" if get_origin(each) is list else _describe(each) for each in kinds))


def _options(annotation: object) -> list[object]:
    return list(get_args(annotation)) if get_origin(annotation) in (Union, UnionType) else [annotation]


def _reader(kind: object) -> Any:
    """The type by which pydantic reads `kind` from text."""
    if get_origin(kind) is list:
        return Annotated[GenericAlias(list, _reader(get_args(kind)[0])), BeforeValidator(_listed)]
    if get_origin(kind) is UnionType and NoneType in get_args(kind):  # an item of a list
        return Annotated[
            _reader(get_args(kind)[0]) | None, BeforeValidator(lambda item: None if item in _NULL else item)
        ]
    if isinstance(kind, type) and is_dataclass(kind):
        return Annotated[_READ_AS[dict], AfterValidator(lambda keys: kind(**keys))]
    return _READ_AS.get(get_origin(kind) or kind, kind)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _describe(kind: object) -> str:
    if get_origin(kind) is list:
        return f"a list, each item {_describe(get_args(kind)[0])}"
    if get_origin(kind) is UnionType:
        return _describe(get_args(kind)[0])
    if is_dataclass(kind):
        return f"a mapping with keys among {', '.join(each.name for each in fields(kind))}"
    return "a mapping" if dict in (kind, get_origin(kind)) else _NAMES.get(kind, str(kind))
