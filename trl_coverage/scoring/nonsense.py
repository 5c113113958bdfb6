"""Telling nonsense from text, where the vector of a whole sample cannot."""

import random
import re
import string
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from .embedding import Embedder
from .vocabulary import MOST_UNREADABLE

PASSAGE_TOKENS = 32
MOST_COMPARED_PASSAGES = 128
CLEARLY_NEARER = 0.93  # a ratio of distances; at 1, a fifth of real film reviews had a passage taken for junk
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|\w+")  # scripts without spaces go by character


class Nonsense:
    """Made-up junk, the same in every run, to hold samples and references against."""

    def __init__(self, embed: Embedder) -> None:
        self.embed, self.vocabulary = embed, embed.vocabulary

    @cached_property
    def words(self) -> NDArray:
        return self.embed(random.Random(0).choices(self.vocabulary.words, k=256))

    @cached_property
    def strings(self) -> NDArray:
        rng = random.Random(0)
        texts = [" ".join(rng.choices(self.vocabulary.words, k=count)) for count in (2, 4, 12, 24) * 12]
        for alphabet in (string.ascii_lowercase, string.ascii_letters + string.digits, string.printable[:94]):
            texts += ["".join(rng.choices(alphabet + " " * (len(alphabet) // 5), k=k)) for k in (8, 40, 60) * 2]
        return self.embed(texts)


class Standard:
    """The worst that some good texts show. Another text is junk only where it is far worse."""

    def __init__(self, texts: Sequence[str], nonsense: Nonsense) -> None:
        self._texts, self._nonsense, self._vocabulary = list(dict.fromkeys(texts)), nonsense, nonsense.vocabulary
        self._variety = min(map(variety, self._texts))
        self._unreadable = max(map(self._vocabulary.unreadable_share, self._texts))

    def is_unreadable(self, text: str) -> bool:
        return self._vocabulary.unreadable_share(text) > self._unreadable + MOST_UNREADABLE

    def met_by(self, texts: set[str]) -> set[str]:
        """Those that are no junk, as a whole or in part. One odd passage in a long text is no proof."""
        copies = texts.intersection(self._texts)
        passages = {
            text: self._vocabulary.split(text, PASSAGE_TOKENS) for text in texts - copies if not self._is_junk(text)
        }
        doubtful = sorted({passage for own in passages.values() if len(own) > 1 for passage in own})
        junk = self._of_passages._junk_among(doubtful) if doubtful else set()
        flags = {text: np.array([passage in junk for passage in own]) for text, own in passages.items()}
        return copies | {text for text, bad in flags.items() if bad.mean() <= 1 / 4 and not (bad[1:] & bad[:-1]).any()}

    def _is_junk(self, text: str) -> bool:
        """Whether it has no words, loops, or is in a script that neither the embedder nor the good texts have."""
        return not _WORD.search(text) or variety(text) < self._variety / 2 or self.is_unreadable(text)

    def _junk_among(self, texts: list[str]) -> set[str]:
        vectors = self._nonsense.embed(texts)
        to_nonsense, to_good = (cdist(vectors, each).min(axis=1) for each in (self._nonsense.strings, self._vectors))
        return {*compress(texts, to_nonsense < CLEARLY_NEARER * to_good), *filter(self._is_junk, texts)}

    @cached_property
    def _of_passages(self) -> "Standard":
        return Standard(
            [part for text in self._texts for part in self._vocabulary.split(text, PASSAGE_TOKENS)], self._nonsense
        )

    @cached_property
    def _vectors(self) -> NDArray:
        return self._nonsense.embed(random.Random(0).sample(self._texts, min(len(self._texts), MOST_COMPARED_PASSAGES)))


def variety(text: str) -> float:
    """The share of distinct word triples, read in a circle: 1 / n for a phrase that is said n times."""
    words = _WORD.findall(text.casefold())
    return len(set(zip(words, words[1:] + words[:1], words[2:] + words[:2], strict=True))) / len(words) if words else 1
