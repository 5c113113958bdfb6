"""Asking a model about each distinct text once, however many settings and scorers meet it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
MOST_REMEMBERED = 2**15


class Remembered(Generic[Key, Value]):
    """The values of the keys that were asked for last. All that are missing go to `compute` in one batch."""

    def __init__(self) -> None:
        self._values = OrderedDict[Key, Value]()

    def of(self, keys: Sequence[Key], compute: Callable[[list[Key]], Iterable[Value]]) -> list[Value]:
        if new := [key for key in dict.fromkeys(keys) if key not in self._values]:
            self._values.update(zip(new, compute(new), strict=True))
        for key in keys:
            self._values.move_to_end(key)
        found = [self._values[key] for key in keys]
        while len(self._values) > MOST_REMEMBERED:
            self._values.popitem(last=False)
        return found
