"""Scoring against reference texts, through embeddings."""

import random
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress, islice

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.limits import MOST_REFERENCE_TEXTS
from trl_coverage.core.reasoning import after_reasoning
from trl_coverage.data.prompts import Prompt, at_most, fingerprint
from trl_coverage.errors import SetupError

from .base import RULES_VERSION, Drawn, Meanings, PromptScores, ReadSamples, Samples, Scorer
from .embedding import Embedder
from .neighbours import cluster_memberships, knn_precision_recall, reduce_together
from .nonsense import Nonsense, Standard
from .precision_recall import LAMBDAS, pr_curve
from .references import References
from .remembered import MOST_REMEMBERED

POOLED_K = 4
MOST_POOLED_POINTS = 2000
MOST_POOLED_PER_PROMPT = 8
MOST_DECOYS = 512
FEWEST_SINGLES = 10  # prompts, where a sample can only be ranked against other prompts' references


class TextScorer(Scorer):
    """Nearest-hit figures per prompt, and the literature's figures over all prompts pooled."""

    kind = "texts"

    def __init__(self, embed: Embedder) -> None:
        self.embed, self._asked_for = embed, embed.name
        self._texts: dict[str, tuple[str, ...]] = {}
        self._vectors: dict[str, NDArray] = {}
        self._references: dict[tuple[str, int], References] = {}
        self._standards: dict[str, Standard] = {}
        self._single, self._met_unreadable = 0, False

    def usable(self, prompts: list[Prompt], most: int | None = None) -> list[Prompt]:
        texts, prompts = {prompt.id: _reference_texts(prompt) for prompt in prompts}, at_most(prompts, most)
        self._texts = {prompt.id: texts[prompt.id] for prompt in prompts}
        self._single = sum(map(has_one_reference, prompts))
        if self._single == len(prompts) < FEWEST_SINGLES:
            raise SetupError(f"With one reference per prompt, scoring needs at least {FEWEST_SINGLES} prompts.")
        self.embed = self.embed.for_references({prompt.where: texts[prompt.id] for prompt in prompts})
        self._nonsense = Nonsense(self.embed)
        self.settings = [RULES_VERSION, self.embed.identity(), fingerprint(self._texts)]
        return prompts

    def look_ahead(self, drawn: Sequence[Drawn]) -> None:
        self.embed([_answer(sample.text) for _, samples in drawn for sample in samples])

    def score(self, prompt: Prompt, samples: Samples) -> PromptScores:
        texts = [_answer(sample.text) for sample in samples]
        references, drawn = self._references_from(prompt.id, 0), self.embed(texts)
        # People are scored by holding some references out, and the model on the very same terms.
        held = min(len(self._texts[prompt.id]) // 2, len(samples))
        rest = self._references_from(prompt.id, held)
        near = references.are_near(drawn)
        near[:held] |= rest.are_near(drawn[:held])
        sound = self._sound(prompt.id, texts, near)
        scores = references.figures("", drawn, sound)
        if held and len(rest.counts) > 1:
            scores |= rest.figures("human_", self._reference_vectors(prompt.id)[:held], np.ones(held, dtype=bool))
            scores |= rest.figures("like_for_like_", drawn[:held], sound[:held])
        return PromptScores(scores, sound & references.are_hit_by(drawn))

    def score_pooled(self, prompts: Sequence[Prompt], read: ReadSamples) -> dict[str, PromptScores]:
        owners: list[str] = []
        texts, vectors = [], []
        for prompt in sorted(prompts, key=lambda prompt: prompt.id):
            samples = read(prompt)
            count = min(len(samples), len(self._texts[prompt.id]), MOST_POOLED_PER_PROMPT)
            if len(owners) + count > MOST_POOLED_POINTS:
                break
            owners += [prompt.id] * count
            texts += [_answer(sample.text) for sample in samples[:count]]
            vectors.append(self._reference_vectors(prompt.id)[:count])
        if len(owners) <= POOLED_K:
            return {}
        reference, generated = reduce_together(np.concatenate(vectors), self.embed(texts))
        knn = knn_precision_recall(reference, generated, POOLED_K)
        histograms = cluster_memberships(np.concatenate([reference, generated]))
        points = {
            "pooled_precision": knn.balls_per_sample > 0,
            "pooled_recall": knn.in_a_sample_ball,
            "pooled_density": knn.balls_per_sample / POOLED_K,
            "pooled_coverage": knn.holds_a_sample,
        }
        curves, scores = np.stack(np.split(histograms, 2), axis=1), {}
        for owner in set(owners):
            own = np.array(owners) == owner
            figures = {name: float(values[own].mean()) for name, values in points.items()}
            scores[owner] = PromptScores(figures, curve=curves[own].mean(axis=0))
        return scores

    def curve(self, mean: NDArray) -> NDArray:
        reference, generated = mean
        return pr_curve(reference, generated, LAMBDAS)[0].mean(axis=0)

    @property
    def sees_variety(self) -> bool:
        return self._single <= len(self._texts) / 2

    def describe(self, budget: int) -> Meanings:
        if self._single == len(self._texts):
            return Meanings(
                "the share of samples nearer to their prompt's reference than other prompts' are",
                f"the share of prompts where one of {budget} samples comes that near",
            )
        return Meanings(
            "the share of samples inside the ball of one of their prompt's references",
            f"the reference mass that {budget} samples hit as their nearest reference",
        )

    def notes(self) -> list[str]:
        notes = {
            f"{self._asked_for} cannot read the language of the references, so {self.embed.name} embeds the texts.": (
                self.embed.name != self._asked_for
            ),
            "Some samples are in a script that the references do not use and the embedder cannot read. They count "
            "as misses.": self._met_unreadable,
            f"{self._single} prompts have one distinct reference. There a sample must be nearer to it than nearly all "
            "references of other prompts are, and recall only says whether any sample is: it cannot see variety.": (
                self._single
            ),
            "`human` scores half of each prompt's references against the other half. Compare it with "
            "`like_for_like`, the model on the same terms, and not with the headline.": self._single < len(self._texts),
            "The `pooled` figures are for comparison with the literature. Nonsense can raise pooled recall, and none "
            "of them can see an answer to the wrong prompt.": True,
        }
        return [note for note, applies in notes.items() if applies]

    def _sound(self, prompt_id: str, texts: Sequence[str], near: NDArray) -> NDArray:
        """Which texts are no junk. Only those that are `near` a reference are worth reading passage by passage."""
        if prompt_id not in self._standards:
            self._standards[prompt_id] = Standard(self._texts[prompt_id], self._nonsense)
        standard = self._standards[prompt_id]
        self._met_unreadable = self._met_unreadable or any(map(standard.is_unreadable, set(texts)))
        sound = standard.met_by(set(compress(texts, near)))
        return np.array([text in sound for text in texts])

    def _reference_vectors(self, prompt_id: str) -> NDArray:
        if not self._vectors:  # one batch for the many that are about to be asked for
            self.embed([*islice(chain.from_iterable(self._texts.values()), MOST_REMEMBERED // 2)])
        if prompt_id not in self._vectors:
            self._vectors[prompt_id] = self.embed(self._texts[prompt_id])
        return self._vectors[prompt_id]

    def _references_from(self, prompt_id: str, start: int) -> References:
        if (prompt_id, start) not in self._references:
            owners, decoys = self._decoys
            self._references[prompt_id, start] = References.of(
                self._reference_vectors(prompt_id)[start:],
                (self._nonsense.words, self._nonsense.strings),
                decoys[owners != prompt_id],
            )
        return self._references[prompt_id, start]

    @cached_property
    def _decoys(self) -> tuple[NDArray, NDArray]:
        """Some references of each prompt, and the ids of their prompts."""
        share = max(MOST_DECOYS // len(self._texts), 1)
        some = {each: self._reference_vectors(each)[:share] for each in islice(self._texts, MOST_DECOYS)}
        return np.repeat(list(some), [len(each) for each in some.values()]), np.concatenate(list(some.values()))


def has_one_reference(prompt: Prompt) -> bool:
    return len({_answer(text).casefold() for text in prompt.references()} - {""}) == 1


def _reference_texts(prompt: Prompt) -> tuple[str, ...]:
    texts = sorted(filter(None, map(_answer, prompt.references())))
    if not texts:
        raise SetupError(
            f"{prompt.where}: there is no reference text, in `completion` or `references`, outside a reasoning block."
        )
    if len(texts) > MOST_REFERENCE_TEXTS:
        raise SetupError(
            f"{prompt.where}: this prompt has {len(texts):,} reference texts, and the limit is "
            f"{MOST_REFERENCE_TEXTS:,}. For short answers, `scoring: answers` has none."
        )
    random.Random(prompt.id).shuffle(texts)  # so that taking the first few does not depend on the file's order
    return tuple(texts)


def _answer(text: str) -> str:
    return " ".join(after_reasoning(text).split())
