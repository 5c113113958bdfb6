"""Scoring against reference texts, through embeddings."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ..data.prompts import Prompt, at_most
from ..errors import SetupError
from ..limits import MOST_REFERENCE_TEXTS
from ..metrics.neighbours import cluster_memberships, knn_precision_recall, nearest_hit, reduce_together
from ..metrics.precision_recall import LAMBDAS, pr_curve
from .base import Samples, Scorer, Scores
from .embedding import Embed

SAME_VECTOR = 1e-4
POOLED_K = 4
MOST_POOLED_POINTS = 2000
MOST_POOLED_PER_PROMPT = 8


class TextScorer(Scorer):
    """Nearest-hit figures per prompt, and the literature's figures over all prompts pooled."""

    kind = "texts"

    def __init__(self, embed: Embed, embedding_model: str) -> None:
        self.embed, self.settings = embed, embedding_model
        self._texts: dict[str, list[str]] = {}
        self._vectors: dict[str, NDArray] = {}
        self._drawn: dict[str, tuple[list[str], NDArray]] = {}  # of each prompt's latest samples, for `score_pooled`
        self._single = 0
        self.per_prompt = True

    def usable(self, prompts: list[Prompt], most: int | None = None) -> list[Prompt]:
        for prompt in prompts:
            texts = sorted(_tidy(text) for text in prompt.references())
            if not texts:
                raise SetupError(f"{prompt.where}: there is no reference text, in `completion` or `references`.")
            if len(texts) > MOST_REFERENCE_TEXTS:
                raise SetupError(
                    f"{prompt.where}: this prompt has {len(texts):,} reference texts, and the limit is "
                    f"{MOST_REFERENCE_TEXTS:,}. For short answers, `scoring: answers` has none."
                )
            random.Random(prompt.id).shuffle(texts)  # so that taking the first few does not depend on the file's order
            self._texts[prompt.id] = texts
        varied = [prompt for prompt in prompts if len(set(map(str.casefold, self._texts[prompt.id]))) > 1]
        self.per_prompt, self._single = 2 * len(varied) >= len(prompts), len(prompts) - len(varied)
        if not self.per_prompt and len(prompts[:most]) <= 2 * POOLED_K + 1:
            raise SetupError(f"With one reference per prompt, scoring needs at least {2 * POOLED_K + 2} prompts.")
        return at_most(varied if self.per_prompt else prompts, most)

    def score(self, prompt: Prompt, samples: Samples) -> Scores:
        if not self.per_prompt:
            return {}
        texts = [_tidy(sample["text"]) for sample in samples]
        references, drawn = self._reference_vectors(prompt), self.embed(texts)
        if len(self._drawn) < MOST_POOLED_POINTS:
            self._drawn[prompt.id] = texts[:MOST_POOLED_PER_PROMPT], drawn[:MOST_POOLED_PER_PROMPT].copy()
        # People are scored by holding some references out, and the model on the very same terms.
        held = min(len(references) // 2, len(samples))
        scores: Scores = _hits("", references, drawn)
        scores |= _hits("human_", references[held:], references[:held])
        scores |= _hits("like_for_like_", references[held:], drawn[:held])
        return scores

    def score_pooled(self, prompts: Sequence[Prompt], read: Any) -> dict[str, Scores]:
        owners: list[str] = []
        texts, vectors = [], []
        known = {text: vector for each in self._drawn.values() for text, vector in zip(*each, strict=True)}
        self._drawn = {}
        for prompt in sorted(prompts, key=lambda prompt: prompt.id):
            samples = read(prompt)
            count = min(len(samples), len(self._texts[prompt.id]), MOST_POOLED_PER_PROMPT)
            if len(owners) + count > MOST_POOLED_POINTS:
                break
            owners += [prompt.id] * count
            texts += [_tidy(sample["text"]) for sample in samples[:count]]
            vectors.append(self._reference_vectors(prompt)[:count])
        if len(owners) <= POOLED_K:
            return {}
        if new := [text for text in texts if text not in known]:
            known |= zip(new, self.embed(new), strict=True)
        reference, generated = reduce_together(np.concatenate(vectors), np.stack([known[text] for text in texts]))
        knn = knn_precision_recall(reference, generated, POOLED_K)
        histograms = cluster_memberships(np.concatenate([reference, generated]))
        points = {
            "pooled_precision": knn.balls_per_sample > 0,
            "pooled_recall": knn.in_a_sample_ball,
            "pooled_density": knn.balls_per_sample / POOLED_K,
            "pooled_coverage": knn.holds_a_sample,
            "curve": np.stack(np.split(histograms, 2), axis=1),
        }
        if not self.per_prompt:
            points |= {"precision": points["pooled_precision"], "recall": points["pooled_coverage"]}
        owner = np.array(owners)
        return {each: {name: at[owner == each].mean(axis=0) for name, at in points.items()} for each in set(owners)}

    def curve(self, mean: NDArray) -> NDArray:
        reference, generated = mean
        return pr_curve(reference, generated, LAMBDAS)[0].mean(axis=0)

    def describe(self, budget: int) -> dict[str, str]:
        if not self.per_prompt:
            return {
                "precision": "pooled over prompts: the share of samples inside any reference's ball",
                "recall": "pooled over prompts: the share of reference balls that hold a sample (coverage)",
            }
        return {
            "precision": "the share of samples inside the ball of one of their prompt's references",
            "recall": f"the reference mass that {budget} samples hit as their nearest reference",
        }

    def notes(self) -> list[str]:
        if not self.per_prompt:
            return [
                "Most prompts have one reference, so only pooled figures exist. They cannot see whether an answer fits "
                "its own prompt, nor whether each prompt has collapsed onto one answer."
            ]
        left_out = [f"{self._single} prompts with one distinct reference are left out."] * bool(self._single)
        return [
            *left_out,
            "`human` scores half of each prompt's references against the other half. Compare it with "
            "`like_for_like`, the model on the same terms, and not with the headline.",
            "The `pooled` figures are for comparison with the literature. Nonsense can raise pooled recall, and none "
            "of them can see an answer to the wrong prompt.",
        ]

    def _reference_vectors(self, prompt: Prompt) -> NDArray:
        if prompt.id not in self._vectors:
            self._vectors[prompt.id] = self.embed(self._texts[prompt.id])
        return self._vectors[prompt.id]


def _hits(prefix: str, references: NDArray, samples: NDArray) -> dict[str, float]:
    """Empty unless two references differ. They are merged by vector, since an embedder may ignore letter case."""
    first_alike = (cdist(references, references) < SAME_VECTOR).argmax(axis=0)
    distinct, counts = np.unique(first_alike, return_counts=True)
    if len(distinct) < 2:
        return {}
    precision, recall = nearest_hit(references[distinct], counts, samples)
    return {f"{prefix}precision": precision, f"{prefix}recall": recall}


def _tidy(text: str) -> str:
    return " ".join(text.split())
