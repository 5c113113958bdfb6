"""One prompt's reference texts as vectors, and how near to them a sample must come."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from .neighbours import SAME_VECTOR, chance_distance, inside_balls, nearest_hit

NONSENSE_CHANCE = 0.02
OTHER_PROMPTS_CHANCE = 0.04
# Prompts may share good answers. So other prompts' references narrow no ball below this share of the distance to
# nonsense, nor so far that it would hold less than this share of the prompt's own. If they are as near as its own
# typically are, they are not used.
ALWAYS_NEAR, OWN_SHARE = 0.6, 0.75


@dataclass(frozen=True)
class References:
    vectors: NDArray  # [R, D] distinct
    counts: NDArray  # [R]
    reach: float  # no ball is wider

    @classmethod
    def of(cls, vectors: NDArray, nonsense: Sequence[NDArray], others: NDArray) -> "References":
        """They are merged by vector, since an embedder may ignore letter case. `others` answer other prompts."""
        distances = cdist(vectors, vectors)
        distinct, counts = np.unique((distances < SAME_VECTOR).argmax(axis=0), return_counts=True)
        reach = min(chance_distance(vectors[distinct], kind, NONSENSE_CHANCE) for kind in nonsense)
        apart = max(chance_distance(vectors[distinct], others, OTHER_PROMPTS_CHANCE), SAME_VECTOR)
        if len(distinct) > 1:
            typical, far = np.quantile(np.partition(distances, 1, axis=1)[:, 1], [0.5, OWN_SHARE])
            apart = max(apart, ALWAYS_NEAR * reach, far) if typical < apart else reach
        return cls(vectors[distinct], counts, min(reach, apart))

    def are_near(self, samples: NDArray) -> NDArray:
        """False for the samples that are too far for any ball."""
        return cdist(self.vectors, samples).min(axis=0) < self.reach

    def are_hit_by(self, samples: NDArray) -> NDArray:
        return np.any(inside_balls(self.vectors, samples, self.reach), axis=0)

    def figures(self, prefix: str, samples: NDArray, sound: NDArray) -> dict[str, float]:
        """Samples that are not `sound` hit nothing."""
        precision, recall = nearest_hit(self.vectors, self.counts, samples[sound], self.reach) if any(sound) else (0, 0)
        return {f"{prefix}precision": precision * float(sound.mean()), f"{prefix}recall": float(recall)}
