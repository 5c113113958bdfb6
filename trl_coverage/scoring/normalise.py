"""The form in which short answers are compared."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from trl_coverage.core.reasoning import after_reasoning

from .quantities import CURRENCY, plain_numbers

# An "a" that a word follows. In "A) Paris", "A or B", "A B" and "A is right" it names an option.
ARTICLE_A = r"a(?= +(?!(?:or|and|is|was|because|[b-h])(?:$|[\s.,;:)]))[\w\"'“\u2018])"
_LEADING_ARTICLE = re.compile(rf"^\W*(?:{ARTICLE_A}|(?:an|the)(?=\s+\W*\w))")
_SPACED_OPERATOR = re.compile(r"(?<=[\d)])\s*([-\u2013+*/=<>\u00d7])\s*(?=[\d(])")
# Punctuation that is notation: brackets around a list or a sum of numbers and variables, and what joins them.
_TERM = r"[-+]?(?:[\d.]+|[a-z]|∞|\\?inf(?:ty)?)"
_NOTATION = re.compile(rf"((?:[*/](?=\())?[\[(] ?{_TERM}(?: ?[-+*/,;] ?{_TERM})+ ?[\])](?:[*/](?=[\w(]))?)")
_CURRENCY = re.compile(rf"{CURRENCY} (?=-?\d)")


@lru_cache(maxsize=4096)
def normalise(text: str) -> str:
    """What follows any reasoning, without letter case, spacing, a leading article or punctuation.

    Numbers keep theirs, so -3.5 is not 35, and are spelt in one way.
    """
    text = after_reasoning(text)
    plain = _SPACED_OPERATOR.sub(r"\1", _LEADING_ARTICLE.sub("", plain_numbers(text)))
    parts = _NOTATION.split(plain)
    kept = (part.replace(" ", "") if at % 2 else _without_punctuation(part) for at, part in enumerate(parts))
    return " ".join(" ".join(kept).split()) or text.strip()


def is_one_of(answer: str, aliases: Iterable[str]) -> bool:
    """Once normalised. Either side may leave out the currency, but $5 is not €5. No answer equals nothing."""
    given, golds = normalise(answer), map(normalise, aliases)
    return bool(given) and any(given in (g, without_currency(g)) or without_currency(given) == g for g in golds)


def without_currency(form: str) -> str:
    return _CURRENCY.sub("", form)


def _without_punctuation(text: str) -> str:
    return "".join(_kept(text[at - 1 : at], character, text[at + 1 : at + 2]) for at, character in enumerate(text))


def _kept(before: str, character: str, after: str) -> str:
    category = unicodedata.category(character)
    if not (category.startswith("P") or character == "`") or character == "#":
        return character
    if category == "Pd":
        in_number = after.isdigit() and not before.isalpha()
        is_sign = character == "-" and bool(before.strip()) != bool(after.strip())  # as in -x or A-
        return "-" if in_number or is_sign else " "
    if after.isdigit() and (before.isdigit() or (character == "." and not before.isalpha())):
        return character
    return " " if character in ",;/)" else ""
