"""Finding a row's columns, under names as people type them."""

import math
import re
from collections.abc import Collection
from functools import lru_cache

from trl_coverage.errors import SetupError, did_you_mean


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Finish Reason` and `finish-reason` are `finish_reason`."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def find_column(name: str, row: Collection[str], where: str = "The data") -> str | None:
    """The key of `row` that means `name`."""
    if name in row:
        return name
    alike = [key for key in row if plain_name(key) == plain_name(name)]
    if len(alike) > 1:
        raise SetupError(f"{where}: any of the columns {[key.strip() for key in alike]} could be `{name}`. Rename one.")
    return alike[0] if alike else None


def required_column(name: str, row: Collection[str], where: str) -> str:
    if (found := find_column(name, row, where)) is None:
        raise SetupError(f"{where}: no column `{name}` among {columns_of(row)}.{did_you_mean(name, row)}")
    return found


def is_given(value: object) -> bool:
    """A data set fills in None, and pandas NaN, for a column that only other rows have."""
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def columns_of(row: Collection[str]) -> str:
    """For a message about a missing column."""
    may_be_title = len(row) == 1 or any(" " in key.strip() for key in row)
    return f"{list(row)}" + " (if that is a title above the header, delete its line)" * may_be_title
