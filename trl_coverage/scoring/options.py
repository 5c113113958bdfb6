"""Answers that name an option by its letter, or that offer several."""

import re
from collections.abc import Sequence
from itertools import takewhile

from .normalise import ARTICLE_A, normalise

# Number words, negations and words such as "before" are not here: they change an answer.
_FILLERS = frozenset(
    "an the of in on at to for from by and or is are was were about around approximately roughly between".split()  # noqa: SIM905
)
# Within a sentence only a small "a" is an article.
_ARTICLE = re.compile(rf"(?<![\w.'\u2019-])(?:(?=a)|^\W*|(?<=[.!?] ))(?i:{ARTICLE_A})")
_OPTION = re.compile(r"(?<![\w'\u2019.-])[a-j](?![\w'\u2019-]|\.\w)", re.IGNORECASE)
_PRONOUN = re.compile(r"\b[Ii](?= [a-z]{2})")
_LABEL = re.compile(r"(?<![\w'\u2019.-])([a-j])(?:\)|[.:] )", re.IGNORECASE)
_DOUBT = re.compile(r"\b(?:or|maybe|perhaps|possibly|alternatively)\b(?! (?:so|more|less)\b)", re.IGNORECASE)
_JOINT = re.compile(r"\band\b|[;\n|&]|(?<!\d)/|/(?!\d)", re.IGNORECASE)
_COMMA = re.compile(r",(?!\d{3}\b)")
_NUMBER = re.compile(r"-?[\d./]+")
LONGEST_ITEM = 3  # words; anything longer is a clause


def content_words(text: str) -> set[str]:
    return set(normalise(_ARTICLE.sub("", text)).split()) - _FILLERS


def letters_named(answer: str) -> set[str]:
    """The options that it names. Where some are labels, as in "B) Vitamin C", a letter after a word is none."""
    text = _PRONOUN.sub("", _ARTICLE.sub("", answer))
    if (label := _LABEL.match(text.lstrip(" (*"))) and not (_LABEL.findall(text)[1:] or _has_separator(text)):
        return {label[1].lower()}
    return {letter.lower() for letter in _OPTION.findall(text)}


def offers_several(answer: str, aliases: Sequence[str]) -> bool:
    """Whether it lists or hedges between answers, of which the aliases do not hold all."""
    golds, words = [each for alias in aliases if (each := content_words(alias))], content_words(answer)
    known = set().union(*golds)

    def items(*separators: re.Pattern[str]) -> list[str]:
        texts = re.split("|".join(each.pattern for each in separators), answer, flags=re.IGNORECASE)
        return list(filter(content_words, texts))

    def is_rival(item: str) -> bool:
        return not content_words(item) <= known and not any(gold <= content_words(item) for gold in golds)

    def rivals_beside_gold(listed: list[str]) -> int:
        """In a sentence, an "and" or a comma that is not next to the answer lists something else."""
        for at, item in enumerate(listed):
            if not is_rival(item) and known & set(normalise(item).split()[-1:]):
                following = takewhile(lambda each: len(content_words(each)) <= LONGEST_ITEM, listed[at + 1 :])
                before = listed[:at] if content_words(item) <= known else []
                return sum(map(is_rival, [*before, *following]))
        return 0

    if words <= known:
        return False
    doubts = [] if any(map(_DOUBT.search, aliases)) else items(_DOUBT)
    joined = [] if any(map(_JOINT.search, aliases)) else items(_JOINT)
    return (
        (len(words) > 1 and all(map(_NUMBER.fullmatch, words)))
        or len({label.lower() for label in _LABEL.findall(answer)} - known) > 1
        or (len(doubts) > 1 and any(map(is_rival, doubts)))
        or rivals_beside_gold(joined) > 0
        or rivals_beside_gold(items(_JOINT, _COMMA)) > 1  # one comma makes no list, as in "Paris, France"
    )


def _has_separator(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_DOUBT, _JOINT, _COMMA))
