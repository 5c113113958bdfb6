"""Scoring against a known distribution of short answers."""

from collections import Counter
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from trl_coverage.data.lists import answer_texts, as_list
from trl_coverage.data.prompts import Prompt, at_most
from trl_coverage.errors import SetupError

from .base import RULES_VERSION, Meanings, PromptScores, Samples, Scorer
from .normalise import normalise, without_currency
from .precision_recall import LAMBDAS, exact_f_scores, pr_curve

IDEAL_DRAWS = 50


@dataclass(frozen=True)
class _Reference:
    mass: NDArray  # per cluster, and last a zero for the samples that match none
    cluster_of: dict[str, int]
    without_currency: dict[str, int]

    def cluster(self, form: str) -> int:
        if form in self.cluster_of:
            return self.cluster_of[form]
        return self.cluster_of.get(without_currency(form), self.without_currency.get(form, len(self.mass) - 1))


class AnswerScorer(Scorer):
    kind, settings = "answers", RULES_VERSION

    def __init__(self) -> None:
        self._references: dict[str, _Reference] = {}
        self._ideal: dict[tuple[str, int], dict[str, float]] = {}

    def usable(self, prompts: list[Prompt], most: int | None = None) -> list[Prompt]:
        self._references = {prompt.id: _reference(prompt) for prompt in prompts}
        return at_most(prompts, most)

    def score(self, prompt: Prompt, samples: Samples) -> PromptScores:
        reference = self._references[prompt.id]
        p, unmatched = reference.mass, len(reference.mass) - 1
        cluster_of = {text: reference.cluster(normalise(text)) for text in {sample.text for sample in samples}}
        clusters = np.array([cluster_of[sample.text] for sample in samples])
        q = np.bincount(clusters, minlength=len(p)) / len(samples)
        if (prompt.id, len(samples)) not in self._ideal:
            self._ideal[prompt.id, len(samples)] = _ideal(p, len(samples))
        hits = {"precision": float((clusters != unmatched).mean()), "recall": min(float(p[q > 0].sum()), 1.0)}
        figures = hits | exact_f_scores(p, q) | self._ideal[prompt.id, len(samples)]
        return PromptScores(figures, clusters != unmatched, pr_curve(p, q, LAMBDAS)[0])

    def describe(self, budget: int) -> Meanings:
        return Meanings(
            "the share of samples that match a reference answer", f"the reference mass that {budget} samples reach"
        )

    def notes(self) -> list[str]:
        return [
            "Recall and F scores from samples are biased low: compare them only at equal sample counts. The `ideal` "
            "figures are those of as many draws from the references themselves."
        ]


def _ideal(p: NDArray, draws: int) -> dict[str, float]:
    histograms = np.random.default_rng(0).multinomial(draws, p, size=IDEAL_DRAWS) / draws
    scores = [exact_f_scores(p, q) for q in histograms]
    means = {f"ideal_{name}": float(np.mean([each[name] for each in scores])) for name in scores[0]}
    return {"ideal_recall": min(float((p * (1 - (1 - p) ** draws)).sum()), 1.0), **means}


def _cluster(given: JsonValue, where: str) -> tuple[float, list[str]]:
    match given:
        case {"count": Real() as count, "answers": answers} if float(count) >= 0 and answers:
            return float(count), [str(each) for each in as_list(answers, where)]
    raise SetupError(f"{where}: each of `clusters` needs a `count` of 0 or more and a list of `answers`.")


def _reference(prompt: Prompt) -> _Reference:
    listed = (cluster for clusters in prompt.values("clusters")[:1] for cluster in as_list(clusters, prompt.where))
    clusters = [_cluster(each, prompt.where) for each in listed]
    if not clusters:
        answers = (text for each in prompt.values("answers") for text in answer_texts(each, prompt.where))
        texts = prompt.references() or list(answers)
        spelling = {normalise(text): text for text in texts}
        clusters = [(count, [spelling[form]]) for form, count in Counter(map(normalise, texts)).items() if form]
    if not any(count for count, _ in clusters):
        raise SetupError(
            f"{prompt.where}: there are no reference answers, in `clusters`, `references` or `completion`."
        )
    clusters.sort(key=lambda cluster: cluster[0])  # so an answer that two clusters list goes to the larger
    cluster_of = {normalise(answer): at for at, (_, answers) in enumerate(clusters) for answer in answers}
    cluster_of.pop("", None)  # no answer is not an answer
    counts = np.array([*(count for count, _ in clusters), 0], dtype=np.float64)
    return _Reference(counts / counts.sum(), cluster_of, {without_currency(f): at for f, at in cluster_of.items()})
