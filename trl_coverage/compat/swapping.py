"""Setting an attribute of another's object for a while, where there is no public seam."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_ABSENT = object()
_swaps: dict[tuple[int, str], dict[object, object]] = {}  # for each attribute: its own value, then each open swap's


@contextmanager
def swapped(target: object, **values: object) -> Iterator[None]:
    """Set attributes for the length of a block. Blocks may overlap, and end in any order."""
    with ExitStack() as swaps:
        for name, value in values.items():
            swaps.enter_context(_swapped_one(target, name, value))
        yield


@contextmanager
def _swapped_one(target: object, name: str, value: object) -> Iterator[None]:
    before, was_own = getattr(target, name), name in vars(target)
    setattr(target, name, value)
    only_inherited = not was_own and name in vars(target)  # from its class, or from the model that it wraps
    held, mine = _swaps.setdefault((id(target), name), {None: _ABSENT if only_inherited else before}), object()
    held[mine] = value
    try:
        yield
    finally:
        del held[mine]
        if len(held) == 1:
            del _swaps[id(target), name]
        if (latest := next(reversed(held.values()))) is _ABSENT:
            delattr(target, name)
        else:
            setattr(target, name, latest)
