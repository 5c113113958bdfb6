"""What a reweighted loss did to the supervised tokens."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class WeightTotals:
    """Sums that add up across micro-batches, ranks and steps."""

    sequences: int = 0
    tokens: int = 0
    kept: int = 0
    nll: float = 0.0
    weight: float = 0.0
    squared_weight: float = 0.0
    max_weight: float = 0.0

    @classmethod
    def of(cls, log_q: NDArray, weights: NDArray, sequences: int) -> "WeightTotals":
        weights = weights.astype(np.float64)
        return cls(
            sequences=sequences,
            tokens=len(weights),
            kept=int(np.count_nonzero(weights)),
            nll=-float(log_q.sum(dtype=np.float64)),
            weight=float(weights.sum()),
            squared_weight=float(np.square(weights).sum()),
            max_weight=float(weights.max(initial=0)),
        )

    def __add__(self, other: "WeightTotals") -> "WeightTotals":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        return replace(WeightTotals(**sums), max_weight=max(self.max_weight, other.max_weight))

    def metrics(self) -> dict[str, float]:
        if not self.tokens:
            return {}
        # Kish's effective sample size: how many equally weighted tokens would carry as much information.
        effective_tokens = self.weight**2 / self.squared_weight if self.squared_weight else 0.0
        return {
            "nll": self.nll / self.tokens,
            "coverage/kept_fraction": self.kept / self.tokens,
            "coverage/weight_mean": self.weight / self.tokens,
            "coverage/weight_max": self.max_weight,
            "coverage/effective_fraction": effective_tokens / self.tokens,
        }
