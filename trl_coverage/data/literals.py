"""Lists and objects that are stored as text, as in a CSV cell."""

import ast
import json
import re
from contextlib import suppress

from pydantic import JsonValue

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
# What NumPy's print of a list has and Python's has not, and the gap where it leaves out a comma.
_NUMPY = re.compile(rf"({_QUOTED.pattern})|array(?=\()|,\s*dtype=\w+|(?<=\}})(\s+)(?=\{{)")


def parsed(value: JsonValue) -> JsonValue:
    """What a text holds as JSON, or as Python or NumPy prints it. Any other value is left as it is."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    unquoted = _QUOTED.sub("", value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if re.fullmatch(r"\[[\s,]*\]", unquoted):  # NumPy has no commas, and Python would join the items
            return [ast.literal_eval(item) for item in _QUOTED.findall(value)]
        if "..." not in unquoted:  # where NumPy has shortened a long list
            return ast.literal_eval(_NUMPY.sub(lambda match: match[1] or "," * bool(match[2]), value.strip()))
    raise ValueError(f"cannot be read: {value!r:.60}. Write it as JSON.")
