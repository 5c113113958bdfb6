"""Sorting a prompt's answers into classes of one meaning. See docs/explanation/variety.md."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from trl_coverage.scoring.entailment import Pair, Relation
from trl_coverage.scoring.normalise import normalise

Embed = Callable[[Sequence[str]], NDArray]
Relate = Callable[[Sequence[Pair]], list[Relation]]

# The least cosines with a class's nearest and farthest members.
ALIKE, RELATED = 0.75, 0.55
# In words. A short answer is compared both as it is and by its gist. Two long ones are compared by their gists alone,
# which share less than whole texts do.
SHORT, LONG, LONG_ALLOWANCE = 12, 32, 0.08
CLASSES_TRIED = 3  # for each answer, which keeps the inferences linear in the answers
MOST_INFERRED_WORDS = 80
_WORD, _FIGURE = re.compile(r"\w+"), re.compile(r"-?\d+(?:[./]\d+)?")
_WORDING = ENGLISH_STOP_WORDS | {
    *("answer", "choice", "choose", "pick", "say", "think", "guess", "suggest", "recommend", "example", "course"),
    *("sure", "surely", "definitely", "probably", "maybe", "great", "good", "best", "d", "ll", "m", "s", "ve"),
}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")

_Sorting = Generator[list[Pair], list[Relation], None]


class Answers(NamedTuple):
    prompt: str
    texts: Sequence[str]


def group_by_meaning(answers: Sequence[Answers], embed: Embed, relate: Relate) -> list[list[int]]:
    """For each prompt's answers, the class of each. Class 0 is the largest. The order of the answers plays no part."""
    forms = [[normalise(text) for text in own.texts] for own in answers]
    sorters = [_Sorter(own, each) for own, each in zip(answers, forms, strict=True)]
    texts = sorted({text for each in sorters if len(each.texts) > 1 for text in (*each.texts, *each.gists)})
    vectors = dict(zip(texts, embed(texts), strict=True)) if texts else {}
    _run_together([each.sort(vectors) for each in sorters], relate)
    numbers = [each.numbers() for each in sorters]
    return [[number[form] for form in own] for own, number in zip(forms, numbers, strict=True)]


class _Sorter:
    """The commonest answers found the classes. Another joins one only if it suits the whole class: no chains."""

    def __init__(self, answers: Answers, forms: list[str]) -> None:
        spellings, counts = dict(sorted(zip(forms, answers.texts, strict=True))), Counter(forms)
        self.forms, self.texts, self.counts = [*spellings], [*spellings.values()], [counts[form] for form in spellings]
        asked = {word.removesuffix("s") for word in _WORD.findall(answers.prompt.casefold())}
        self.gists = [_gist(text, asked) for text in self.texts]
        self.figures = [set(_FIGURE.findall(form)) if len(form.split()) <= SHORT else set() for form in self.forms]
        self.is_long = np.array([len(_WORD.findall(text)) > LONG for text in self.texts])
        self.class_of = np.full(len(self.forms), -1 if len(self.forms) > 1 else 0)

    def sort(self, vectors: dict[str, NDArray]) -> _Sorting:
        if len(self.forms) < 2:
            return
        views = np.array([[vectors[text] for text in view] for view in (self.texts, self.gists)])
        centrality = (views[0] @ views[0].mean(axis=0)).round(4)
        for at in sorted(range(len(self.forms)), key=lambda at: (-self.counts[at], -centrality[at])):
            (whole, gist), placed = (view @ view[at] for view in views), self.class_of >= 0
            cosines = np.where(self.is_long & self.is_long[at], gist + LONG_ALLOWANCE, np.maximum(whole, gist))
            means = np.bincount(self.class_of[placed], cosines[placed]) / np.bincount(self.class_of[placed])
            joined = len(means)
            for candidate in np.argsort(-means)[:CLASSES_TRIED]:
                members = np.flatnonzero(self.class_of == candidate)
                nearest, farthest = members[cosines[members].argmax()], members[cosines[members].argmin()]
                if cosines[farthest] < RELATED or any(_clash(self.figures[at], self.figures[each]) for each in members):
                    continue
                relations = yield [_what_differs(self.texts[at], self.texts[each]) for each in (nearest, farthest)]
                is_alike = relations[0] is Relation.ENTAILS or cosines[nearest] >= ALIKE
                if is_alike and Relation.CONTRADICTS not in relations:
                    joined = candidate
                    break
            self.class_of[at] = joined

    def numbers(self) -> dict[str, int]:
        by_size = np.argsort(-np.bincount(self.class_of, self.counts), kind="stable").argsort()
        return dict(zip(self.forms, by_size[self.class_of].tolist(), strict=True))


def _gist(text: str, asked: set[str]) -> str:
    """What an answer adds to its prompt. A sentence of middling length is its own gist.

    In "My choice is a dog" the wording would outweigh the dog, and long answers all restate their question.
    """
    words = _WORD.findall(text.casefold())
    own = [word for word in words if word not in _WORDING and word.removesuffix("s") not in asked]
    return " ".join(own) if own and not SHORT < len(words) <= LONG else text


def _clash(ours: set[str], theirs: set[str]) -> bool:
    """Whether each has a number that the other lacks. To both models, 6 is much like 7."""
    return not (ours <= theirs or theirs <= ours)


def _what_differs(first: str, second: str) -> Pair:
    """The sentences that only one of them has, the longer part first. Empty where inference cannot tell."""
    ours, theirs = (_SENTENCE_END.split(text) for text in (first, second))
    parts = [" ".join(each for each in own if each not in other) for own, other in ((ours, theirs), (theirs, ours))]
    if not all(0 < len(part.split()) <= MOST_INFERRED_WORDS for part in parts):
        return Pair("", "")
    return Pair(*sorted(parts, key=lambda part: (-len(part), part)))


def _run_together(sortings: list[_Sorting], relate: Relate) -> None:
    """In step, so that the inferences of many prompts make one batch."""
    asking = {each: pairs for each in sortings if (pairs := next(each, None))}
    while asking:
        relations, asked, asking = iter(relate([pair for pairs in asking.values() for pair in pairs])), asking, {}
        for sorting, pairs in asked.items():
            with suppress(StopIteration):
                asking[sorting] = sorting.send([*islice(relations, len(pairs))])
