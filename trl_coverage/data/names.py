"""Names of columns and keys, as people type them."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Finish Reason` and `finish-reason` are `finish_reason`."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def find_column(name: str, row: Mapping[str, Any]) -> str | None:
    """The key of `row` that means `name`."""
    if name in row:
        return name
    return next((key for key in row if plain_name(key) == plain_name(name)), None)


def columns_of(row: Mapping[str, Any]) -> str:
    """For a message about a missing column."""
    return f"{list(row)}" + " (if that is a title above the header, delete its line)" * (len(row) == 1)
