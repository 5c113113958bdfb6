"""Grouping a question's answers by meaning."""

from collections.abc import Callable, Sequence
from itertools import combinations, compress

from scipy.cluster.hierarchy import DisjointSet

from trl_coverage.core.reasoning import after_reasoning

from .entailment import Claim
from .normalise import normalise

Entails = Callable[[Sequence[Claim]], list[bool]]


def entail_each_other(claims: Sequence[Claim], entails: Entails) -> list[bool]:
    """The way back is asked only where the way there holds. The shorter answer goes first: it seldom entails."""
    there = [Claim(question, *sorted(pair, key=lambda text: (len(text), text))) for question, *pair in claims]
    holds = entails(there)
    back = iter(entails([Claim(question, second, first) for question, first, second in compress(there, holds)]))
    return [held and next(back) for held in holds]


def cluster_answers(items: Sequence[tuple[str, Sequence[str]]], entails: Entails | None) -> list[list[int]]:
    """For each question and its answers, a cluster id per answer, numbered in order of appearance.

    Only what follows a reasoning block counts. Answers that are equal once normalised are one. With `entails`, so are
    those that a chain of two-way entailments links. An empty answer is linked to none.
    """
    forms = [[normalise(answer) for answer in answers] for _, answers in items]
    groups, claims, links = [DisjointSet(each) for each in forms], [], []
    if entails is not None:
        for (question, answers), own, group in zip(items, forms, groups, strict=True):
            texts = [after_reasoning(answer).strip() for answer in answers]
            spellings = dict(sorted(zip(own, texts, strict=True)))  # the same in any order
            for first, second in combinations(filter(None, spellings), 2):
                claims.append(Claim(question, spellings[first], spellings[second]))
                links.append((group, first, second))
        for group, first, second in compress(links, entail_each_other(claims, entails)):
            group.merge(first, second)
    clusters = []
    for own, group in zip(forms, groups, strict=True):
        numbers: dict[str, int] = {}
        clusters.append([numbers.setdefault(group[form], len(numbers)) for form in own])
    return clusters
