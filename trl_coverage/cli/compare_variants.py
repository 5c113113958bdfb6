"""What the runs of a comparison differ in: the values of one key, or the sets of keys that the recipe names."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import JsonValue

from trl_coverage.errors import SetupError, did_you_mean

from .recipe_file import VARIANTS

BY_NAME = "variant"

Keys = dict[str, JsonValue]


class Variant(NamedTuple):
    name: str
    keys: Keys  # which take the place of the recipe's
    flags: list[str]


class Variation(NamedTuple):
    key: str
    variants: list[Variant]  # the first is the one to beat

    @property
    def varied(self) -> set[str]:
        return {name for each in self.variants for name in each.keys} if self.key == BY_NAME else {self.key}


def variation_of(vary: str | None, named: JsonValue) -> Variation:
    """From `--vary` and the recipe's `variants`."""
    if named is not None and not (isinstance(named, dict) and all(isinstance(each, dict) for each in named.values())):
        raise SetupError(f"`{VARIANTS}` must give each name a mapping of keys, as in `gem: {{loss_type: gem}}`.")
    sets = {name: keys for name, keys in (named or {}).items() if isinstance(keys, dict)}
    key, _, listed = (vary or BY_NAME).partition("=")
    key, values = key.strip().replace("-", "_"), [each.strip() for each in listed.split(",")] if vary else [*sets]
    if len(values) < 2 or not all(values):
        raise SetupError(
            f"`--vary` needs a key and two values or more, as in loss_type=nll,gem; got {vary!r}."
            if vary
            else f"Say what to compare: give `--vary KEY=A,B`, or two `{VARIANTS}` or more in the recipe."
        )
    if key != BY_NAME:
        if sets:
            raise SetupError(f"The recipe has `{VARIANTS}`, so `--vary` can only pick among them: {BY_NAME}=A,B.")
        flags = [[f"--{key}", *re.split(r"\+(?=[a-z])", value)] for value in values]
        return Variation(key, [Variant(name, {}, own) for name, own in zip(_names(values), flags, strict=True)])
    if unknown := next((value for value in values if value not in sets), None):
        raise SetupError(f"The recipe's `{VARIANTS}` have none called {unknown!r}.{did_you_mean(unknown, sets)}")
    return Variation(key, [Variant(name, sets[value], []) for name, value in zip(_names(values), values, strict=True)])


def _names(values: Sequence[str]) -> list[str]:
    """A value may come twice, to see what chance alone does. The verdict is then the second one's."""
    first, *others = values
    names, seen = [f"{first} (first)" if first in others else first], Counter[str]()
    for value in others:
        seen[value] += 1
        names.append(f"{value} ({seen[value]})" if seen[value] > 1 else value)
    return names
