"""Lists of answers, which a CSV cell can only hold as text."""

import re
from contextlib import suppress

import numpy as np
from pydantic import JsonValue

from trl_coverage.errors import SetupError

from .literals import parsed
from .names import is_given
from .tables import Cell

_LIST = re.compile(r"""\[\s*["'{]""")
_IN_A_CELL = re.compile(rf"""{_LIST.pattern}|\[\]$|\{{["'](text|value|aliases|answer_start)["']:""")


def as_list(value: JsonValue, where: str) -> list[JsonValue]:
    """A list as it is, also as JSON, Python or NumPy writes one; anything else as the only item."""
    if isinstance(value, str) and (_IN_A_CELL if isinstance(value, Cell) else _LIST).match(value):
        with suppress(ValueError):
            if isinstance(held := parsed(value), list | dict):
                return as_list(held, where)
        raise SetupError(f"{where}: the list {value!r:.60} cannot be read. Write it as JSON.")
    return value if isinstance(value, list) else [value]


def answer_texts(value: JsonValue, where: str) -> list[str]:
    """The aliases in one cell of an answers column, the main one first."""
    return _aliases(as_list(value, where), where)


def _aliases(value: JsonValue, where: str) -> list[str]:
    if isinstance(value, dict):  # SQuAD's and TriviaQA's layouts
        if not (parts := [value[key] for key in ("text", "value", "aliases") if key in value]):
            raise SetupError(f"{where}: an answer must be text, a number or a list of them; got {value!r:.60}.")
        return _aliases(parts, where)
    if isinstance(value, list):
        return [text for item in value for text in _aliases(item, where)]
    if not is_given(value):
        return []
    return [np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)]
