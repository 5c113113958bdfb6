"""What vLLM does otherwise than our sampler. The limits are those of its release 0.36."""

import re
from collections.abc import Sequence

HOTTEST, MOST_STOPS = 2.0, 4
# It looks for stop strings in text from which it has dropped the special tokens.
SHOWING_SPECIAL_TOKENS = {"skip_special_tokens": False, "spaces_between_special_tokens": False}
_MARKUP = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")


def may_be_special(stop: Sequence[str]) -> list[str]:
    """The parts of these stop strings that are spelt as special tokens are."""
    return [markup for text in stop for markup in _MARKUP.findall(text)]
