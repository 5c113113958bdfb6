"""Successive halving. Each round gives fewer settings more units, and a setting also learns from those like it."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .evidence import FLOORED, RECALL, Evidence
from .smoothing import UNIT_TASTE

ROUNDS = (0, 1 / 8, 1 / 4, 1 / 2, 1)  # where each one's share of the units begins and ends
OPTIMISM = 2.0  # in standard errors


def explore(evidence: Evidence, candidates: NDArray, floor: float, cells: float) -> None:
    """Spends at most `cells` on the settings that the mask `candidates` holds."""
    rounds = [*pairwise(np.unique(np.ceil(np.multiply(ROUNDS, evidence.units)).astype(int)))]
    keep = evidence.cells_left - cells
    for done, (start, end) in enumerate(rounds):
        count = int((evidence.cells_left - keep) / (len(rounds) - done) / (end - start))
        evidence.add(_most_promising(evidence, candidates, floor, count, end - start), range(start, end))


def _most_promising(evidence: Evidence, candidates: NDArray, floor: float, count: int, units: int) -> list[int]:
    """Each pick lessens the doubt about those like it, so the next one looks elsewhere."""
    (mean, covariance), plain = evidence.belief(), evidence.space.plain
    # Only the differences between settings matter, and not the level of them all.
    to_plain = covariance[:, plain].mean(axis=1)
    covariance = covariance - to_plain - to_plain[:, None] + to_plain[plain].mean()
    open_settings, picked = candidates & (evidence.lacking > 0), list[int]()
    while len(picked) < count and open_settings.any():
        hope = mean + OPTIMISM * np.sqrt(covariance.diagonal().clip(min=0))[:, None] * evidence.noise
        promise = np.where(hope[:, FLOORED].clip(min=0) >= floor, hope[:, RECALL], hope[:, FLOORED] - 9)
        picked.append(best := int(np.where(open_settings, promise, -np.inf).argmax()))
        open_settings[best] = False
        covariance -= np.outer(covariance[best], covariance[best]) / (covariance[best, best] + (1 + UNIT_TASTE) / units)
    return picked
