"""The best temperature for a budget of k samples (Jeong, arXiv 2608.14665)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trl_coverage.studies.sweep.analyses.frontier.choice import NEGLIGIBLE_GAP, contenders, nearly_as_precise

FEWEST_TO_SMOOTH, SLACK_TO_SMOOTH = 5, 2.5
# Looser than a recommendation's: with a verifier to pick among the k samples, wrong ones cost little.
PRECISION_KEPT = 0.8


def best_temperature(temperatures: NDArray, values: NDArray, tied: NDArray, precision: NDArray) -> int:
    """The place of the best of the `tied`, without those that are far less precise than another of them.

    At a flat peak noise decides the argmax, and a parabola does better.
    """
    places = nearly_as_precise(precision, np.flatnonzero(tied), PRECISION_KEPT)
    mean, near = values.mean(axis=0), contenders(values, SLACK_TO_SMOOTH)
    if np.ptp(mean) < NEGLIGIBLE_GAP:
        return int(places[(len(places) - 1) // 2])
    if near.sum() >= FEWEST_TO_SMOOTH:  # the others stay out, or a collapse at the hot end would drag the peak down
        mean = np.polynomial.Polynomial.fit(temperatures[near], mean[near], 2)(temperatures)
    return int(places[mean[places].argmax()])


@dataclass(frozen=True)
class TwoStrata:
    temperature: float
    phase: Literal["rises", "falls", "constant"]  # what the unclipped best temperature does as k grows


def two_strata(
    k: int,
    easy: tuple[float, float],
    hard: tuple[float, float],
    easy_share: float = 0.5,
    bounds: tuple[float, float] = (0.0, 1.0),
) -> TwoStrata:
    """The best temperature where `easy` = (a, b) tasks succeed with a - b t, and `hard` = (a, b) ones with a + b t."""
    (a_easy, b_easy), (a_hard, b_hard) = easy, hard
    chances = [p for t in bounds for p in (a_easy - b_easy * t, a_hard + b_hard * t)]
    if k < 1 or min(b_easy, b_hard) <= 0 or not 0 < easy_share < 1 or not -1e-12 <= min(chances) <= max(chances) <= 1:
        raise ValueError(
            "This needs k >= 1, both b above 0, a share in (0, 1), and chances in [0, 1] within the bounds."
        )
    balance = easy_share * b_easy / ((1 - easy_share) * b_hard)
    phase: Literal["rises", "falls", "constant"]
    phase = "constant" if np.isclose(balance, 1, rtol=1e-9) else "rises" if balance > 1 else "falls"
    if k == 1 and phase != "constant":  # pass@1 is a straight line
        return TwoStrata(bounds[phase == "falls"], phase)
    r = balance ** (1 / max(k - 1, 1))
    return TwoStrata(float(np.clip(((1 - a_hard) - r * (1 - a_easy)) / (b_hard + r * b_easy), *bounds)), phase)


def turn_temperature(temperatures: ArrayLike, entropies: ArrayLike) -> float:
    """TURN's label-free choice for best-of-N (Du et al., arXiv 2502.05234), from mean token entropies above 0.

    It is 0.1 above the first interior temperature at which their logarithm turns convex, or else above the last one.
    """
    t = np.asarray(temperatures, dtype=np.float64)
    convex = np.flatnonzero(np.gradient(np.gradient(np.log(entropies), t), t)[1:-1] > 0)
    return round(float(t[1 + convex[0]] if len(convex) else t[-2]) + 0.1, 10)
