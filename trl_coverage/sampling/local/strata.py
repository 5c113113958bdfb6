"""Stratified draws: samples with one history take evenly spaced quantiles of the next token's distribution.

Each quantile alone is uniform, so each sample is an exact draw. A sample works out its siblings' tokens too, from a
stream that they share. So they need not be in one batch, on one rank, or in one run.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


class Siblings(NamedTuple):
    """The samples of a set that have drawn the same tokens so far, and one's own number among them."""

    size: int
    rank: int

    def after(self, tokens: NDArray) -> "Siblings":
        """Given the next token of each."""
        alike = tokens == tokens[self.rank]
        return Siblings(int(alike.sum()), int(alike[: self.rank].sum()))


def spread_tokens(log_probs: Tensor, size: int, stream: np.random.Generator) -> NDArray:
    """[size] in a random order. A token of chance p comes floor(size p) or ceil(size p) times."""
    cumulative = log_probs.softmax(dim=0).cpu().numpy().cumsum(dtype=np.float64)
    quantiles = (1 - stream.random() + stream.permutation(size)) / size  # in (0, 1], so never an impossible token
    return np.searchsorted(cumulative, quantiles * cumulative[-1])
