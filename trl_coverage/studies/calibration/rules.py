"""From one question's clustered samples to an answer and a confidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trl_coverage.core.reasoning import after_reasoning
from trl_coverage.sampling.types import Sample

from .semantic import ALPHAS, MEASURES, WITH_ALPHA, ranked_answers


@dataclass(frozen=True)
class Rule:
    measure: str
    alpha: float | None = None

    def rank(self, samples: Sequence[Sample], clusters: Sequence[int]) -> list[tuple[str, float]]:
        """One answer for each meaning, with its confidence, best first."""
        mean_logprobs = [(each.logprob or 0) / len(each.token_ids) for each in samples]
        ranked = ranked_answers(mean_logprobs, clusters, self.measure, self.alpha or 1)
        return [(after_reasoning(samples[at].text).strip(), confidence) for at, confidence in ranked]


RULES = [Rule(measure, alpha) for measure in MEASURES for alpha in (ALPHAS if measure in WITH_ALPHA else [None])]


def rescaled(confidences: ArrayLike, knots: Sequence[Sequence[float]] | None) -> NDArray:
    """Through an isotonic map, given as its inputs and its outputs."""
    values = np.asarray(confidences, dtype=np.float64)
    return values if knots is None else np.interp(values, knots[0], knots[1]).round(12)
