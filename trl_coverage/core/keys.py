"""Declaring a recipe's keys, and checking their values."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from numbers import Integral
from typing import TypeVar

T = TypeVar("T")


def key(default: T, help: str, choices: Sequence[str] = ()) -> T:
    return field(default=default, metadata={"help": help} | ({"choices": choices} if choices else {}))


def is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def count_problems(name: str, value: int | None, least: int = 1, otherwise: str = "") -> Iterator[str]:
    if value is None or not is_number(value, Integral):
        yield f"`{name}` must be a whole number{otherwise}; got {value!r}."
    elif value < least:
        yield f"`{name}` must be at least {least}{otherwise}; got {value}."
