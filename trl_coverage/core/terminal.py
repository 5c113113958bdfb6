"""Printing text that a model or a user's file wrote."""

import logging
import re
from functools import cache

# Control characters but the line break, marks that reorder a line, and half characters.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a model or a file must not drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


@cache
def warn_once(message: str) -> None:
    logging.getLogger(__package__).warning(printable(message))
