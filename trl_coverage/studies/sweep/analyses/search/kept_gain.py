"""Whether a blend or a checkpoint has kept what the run gained, on held-out data."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from trl_coverage.data.lists import answer_texts, as_list
from trl_coverage.data.prompts import Prompt

SHARE_KEPT = 0.9
ANSWERS_PER_PROMPT, FEWEST_ANSWERS = 4, 256  # with few prompts, each gives more
NLL, RANKING = "nll", "ranking"

T = TypeVar("T")
Scored = Sequence[Sequence[Sequence[float]]]  # for each prompt's answers: the log-probability and the length


class HeldOut(NamedTuple):
    kind: str
    answers: list[tuple[Prompt, list[str]]]  # for RANKING: chosen, rejected, chosen, and so on


def held_out_of(prompts: Sequence[Prompt]) -> HeldOut | None:
    """A bare gold answer is not used: it does not show what the model was trained to write."""
    most = max(ANSWERS_PER_PROMPT, FEWEST_ANSWERS // len(prompts))
    pairs = [(each, [text for pair in _some(each, each.pairs(), most // 2) for text in pair]) for each in prompts]
    references = [
        (each, _some(each, sorted(each.references()), most) or _from_clusters(each, most)) for each in prompts
    ]
    for kind, answers in ((RANKING, pairs), (NLL, references)):
        if found := [each for each in answers if each[1]]:
            return HeldOut(kind, found)
    return None


def loss_of(kind: str, scored: Scored) -> float:
    """Nats a token, or the share of pairs misranked."""
    sums, lengths = np.concatenate([np.array(each) for each in scored]).T
    if kind == NLL:
        return float(-sums.sum() / lengths.sum())
    chosen, rejected = (sums / lengths).reshape(-1, 2).T
    return float(np.mean(chosen <= rejected))


def most_loss(start: float | None, tuned: float) -> float:
    """Where the run gained nothing, or its start is not known, a cure must be no worse than the tuned model."""
    return tuned + (1 - SHARE_KEPT) * (0 if start is None else max(start - tuned, 0))


def _some(prompt: Prompt, items: list[T], most: int) -> list[T]:
    return random.Random(prompt.id).sample(items, min(len(items), most))


def _from_clusters(prompt: Prompt, count: int) -> list[str]:
    if not (clustered := [*_clustered(prompt)]):
        return []
    answers, counts = zip(*clustered, strict=True)
    space = " " * (isinstance(prompt.content, str) and not prompt.content[-1].isspace())
    quantiles = (random.Random(prompt.id).random() + np.arange(count)) / count
    return [space + answers[at] for at in np.searchsorted(np.cumsum(counts), quantiles * sum(counts))]


def _clustered(prompt: Prompt) -> Iterator[tuple[str, float]]:
    for cluster in (each for listed in prompt.values("clusters")[:1] for each in as_list(listed, prompt.where)):
        if isinstance(cluster, dict) and isinstance(count := cluster.get("count"), int | float) and count > 0:
            texts = [*answer_texts(cluster.get("answers"), prompt.where)]
            yield from ((text, count / len(texts)) for text in texts)
