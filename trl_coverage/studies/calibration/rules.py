"""From one question's clustered samples to an answer and a confidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trl_coverage.core.reasoning import after_reasoning
from trl_coverage.sampling.types import Sample

from .semantic import ALPHAS, MEASURES, WITH_ALPHA, semantic_confidence


class Candidate(NamedTuple):
    sample: Sample
    confidence: float

    @property
    def answer(self) -> str:
        return after_reasoning(self.sample.text).strip()


@dataclass(frozen=True)
class Rule:
    measure: str
    alpha: float | None = None

    def rank(self, samples: Sequence[Sample], clusters: Sequence[int]) -> list[Candidate]:
        """Each cluster's likeliest member, the most confident first. A tie goes to the likelier member."""
        scores = np.array([(each.logprob or 0) / len(each.token_ids) for each in samples])
        # Rounded, so that 3 of 10 is one number however it was summed.
        confidences = semantic_confidence(scores, clusters, self.measure, self.alpha or 1).round(12)
        likeliest_first = np.argsort(-scores, kind="stable")
        members = likeliest_first[np.unique(np.asarray(clusters)[likeliest_first], return_index=True)[1]]
        order = np.lexsort((-scores[members], -confidences))
        return [Candidate(samples[members[at]], float(confidences[at])) for at in order]


RULES = [Rule(measure, alpha) for measure in MEASURES for alpha in (ALPHAS if measure in WITH_ALPHA else [None])]


def rescaled(confidences: ArrayLike, knots: Sequence[Sequence[float]] | None) -> NDArray:
    """Through an isotonic map, given as its inputs and its outputs."""
    values = np.asarray(confidences, dtype=np.float64)
    return values if knots is None else np.interp(values, knots[0], knots[1]).round(12)
