"""Declaring a recipe's keys, telling ours from TRL's, and checking their values."""

from collections.abc import Iterator, Sequence
from dataclasses import field, is_dataclass
from inspect import get_annotations
from numbers import Integral
from typing import TypeVar

T = TypeVar("T")


def key(default: T, help: str, choices: Sequence[str] = ()) -> T:
    return field(default=default, metadata={"help": help} | ({"choices": choices} if choices else {}))


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "trl_coverage"


def own_fields(kind: type) -> list[str]:
    """Those that one of our classes declares, or declares anew."""
    layers = (layer for layer in reversed(kind.__mro__) if is_ours(layer) and is_dataclass(layer))
    return list(dict.fromkeys(name for layer in layers for name in get_annotations(layer)))


def is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def count_problems(name: str, value: int | None, least: int = 1, otherwise: str = "") -> Iterator[str]:
    if value is None or not is_number(value, Integral):
        yield f"`{name}` must be a whole number{otherwise}; got {value!r}."
    elif value < least:
        yield f"`{name}` must be at least {least}{otherwise}; got {value}."
