"""Lists of answers, which a CSV cell can only hold as text."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from trl_coverage.errors import SetupError

from .tables import Cell

QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LIST = re.compile(r"""\[\s*["'{]""")
_IN_A_CELL = re.compile(rf"""{_LIST.pattern}|\[\]$|\{{["'](text|value|aliases|answer_start)["']:""")


def as_list(value: Any, where: str) -> list[Any]:
    """A list as it is, also as JSON, Python or NumPy writes one; anything else as the only item."""
    value = _parsed(value, where)
    return value if isinstance(value, list) else [value]


def answer_texts(value: Any, where: str) -> list[str]:
    """The aliases in one cell of an answers column, the main one first."""
    return _aliases(_parsed(value, where), where)


def _aliases(value: Any, where: str) -> list[str]:
    if isinstance(value, Mapping):  # SQuAD's and TriviaQA's layouts
        if not (parts := [value[key] for key in ("text", "value", "aliases") if key in value]):
            raise SetupError(f"{where}: an answer must be text, a number or a list of them; got {value!r:.60}.")
        return _aliases(parts, where)
    if isinstance(value, list):
        return [text for item in value for text in _aliases(item, where)]
    if isinstance(value, float):
        return [np.format_float_positional(value, trim="-")]
    return [] if value is None else [str(value)]


def _parsed(value: Any, where: str) -> Any:
    if not isinstance(value, str) or not (_IN_A_CELL if isinstance(value, Cell) else _LIST).match(value):
        return value
    with suppress(ValueError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError):
        if re.fullmatch(r"\[[\s,]*\]", QUOTED.sub("", value)):  # NumPy has no commas, and Python would join the items
            return [ast.literal_eval(item) for item in QUOTED.findall(value)]
        if isinstance(parsed := ast.literal_eval(value), list | dict):
            return parsed
    raise SetupError(f"{where}: the list {value!r:.60} cannot be read. Write it as JSON.")
