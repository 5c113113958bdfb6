"""Testing, on samples, the conditions under which the best temperature never falls as the budget grows.

A task's difficulty and its response to temperature are read from different samples. From the same ones, a lucky task
would look both easy and about to get harder.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from trl_coverage.core.intervals import ENOUGH_OUTCOMES, Estimate
from trl_coverage.scoring.precision_recall import all_fail

HOLDS, FAILS, UNKNOWN = "holds", "fails", "too little data"
DIFFICULTY_EDGES = (0.0, 0.05, 0.15, 0.35, 0.65, 1.0)
SHAPE_ORDERS = range(4)


@dataclass(frozen=True)
class Slopes:
    """P tasks at one temperature. `solved` [P] of n samples places each task; the other two come from other samples."""

    n: int
    solved: NDArray
    chance: NDArray  # [P] unbiased for p
    slope: NDArray  # [P] unbiased for its derivative in the temperature


@dataclass(frozen=True)
class Mean:
    """An estimate, and each task's part in its error. The parts are what makes two estimates comparable."""

    value: float
    parts: NDArray

    @classmethod
    def of(cls, values: NDArray) -> "Mean":
        return cls(float(values.mean()), values - values.mean())

    def __sub__(self, other: "Mean") -> "Mean":
        return Mean(self.value - other.value, self.parts - other.parts)

    def margin(self, level: float) -> float:
        """The one-sided margin, with Satterthwaite's degrees of freedom: a few tasks may hold all the variance."""
        squares = self.parts**2
        if squares.sum() < 1e-24:
            return 1e-9
        freedom = min(2 * squares.sum() ** 2 / (squares**2).sum(), len(squares) - 1)
        return float(stats.t.ppf(1 - level, freedom) * np.sqrt(squares.sum() / (len(squares) - 1) / len(squares)))

    def estimate(self) -> Estimate:
        return Estimate(self.value, self.value - self.margin(0.025), self.value + self.margin(0.025))


def from_neighbours(accepted: NDArray, temperatures: NDArray, at: int) -> Slopes:
    """From verdicts [P, T, n], by the derivative of the parabola through an interior temperature and its neighbours."""
    near, half = slice(at - 1, at + 2), accepted.shape[2] // 2
    chances = accepted[:, near].mean(axis=2)
    chances[:, 1] = accepted[:, at, half:].mean(axis=1)
    slope = np.gradient(chances, temperatures[near], axis=1)[:, 1]
    return Slopes(half, accepted[:, at, :half].sum(axis=1), chances[:, 1], slope)


def from_scores(accepted: NDArray, scores: NDArray) -> Slopes:
    """From verdicts [P, n] and each sample's d/dT log-probability [P, n], whose mean is zero."""
    half = accepted.shape[1] // 2
    solved, later = accepted[:, :half].sum(axis=1), accepted[:, half:]
    slope = ((later - solved[:, None] / half) * scores[:, half:]).mean(axis=1)
    return Slopes(half, solved, later.mean(axis=1), slope)


def response(slopes: Slopes) -> dict[tuple[float, float], Mean]:
    """m(u) = E[p'] / E[p] within each band of difficulty that has enough tasks, the hardest first."""
    band = np.digitize(slopes.solved / slopes.n, DIFFICULTY_EDGES[1:-1])
    bands = {edges: _weighted_response(slopes, band == at) for at, edges in enumerate(pairwise(DIFFICULTY_EDGES))}
    return {edges: mean for edges, mean in bands.items() if mean}


def normalised_slopes(slopes: Slopes, budgets: Iterable[int]) -> dict[int, Mean]:
    """E[(1-p)^(k-1) p'] / E[(1-p)^(k-1) p], for the budgets that half of the samples can speak for."""
    powers = all_fail(slopes.n, slopes.solved, slopes.n)
    means = {k: _weighted_response(slopes, powers[:, k - 1]) for k in budgets if k - 1 <= slopes.n}
    return {k: mean for k, mean in means.items() if mean}


def shape_moments(slopes: Slopes) -> list[Mean]:
    """E[p' p^r (1-p)^j], the signed r-th differences of d_j. If heat helps every task, none is negative."""
    n, solved = slopes.n, slopes.solved
    return [
        Mean.of(slopes.slope * all_fail(n, n - solved, r)[:, r] * all_fail(n - r, solved - r, j)[:, j])
        for r in SHAPE_ORDERS
        for j in SHAPE_ORDERS
        if r + j <= n
    ]


def _weighted_response(slopes: Slopes, weights: NDArray) -> Mean | None:
    successes = weights * slopes.chance
    if not successes.any() or successes.sum() ** 2 < ENOUGH_OUTCOMES * (successes**2).sum():
        return None
    value = (weights * slopes.slope).sum() / successes.sum()
    return Mean(float(value), (weights * slopes.slope - value * successes) / successes.mean())


def rises(means: Iterable[Mean]) -> list[Mean]:
    """Every later one less every earlier one."""
    return [later - earlier for earlier, later in combinations(means, 2)]


def all_positive(means: list[Mean]) -> str:
    if never_negative(means) == FAILS:
        return FAILS
    return HOLDS if all(mean.value > mean.margin(0.05) for mean in means) else UNKNOWN


def never_negative(means: list[Mean], families: int = 1) -> str:
    """Fails if one is surely negative; else holds if one is surely positive. The 5% is shared among all the tests."""
    margins = [(mean.value, mean.margin(0.05 / len(means) / families)) for mean in means]
    if any(value < -margin for value, margin in margins):
        return FAILS
    return HOLDS if any(value > margin for value, margin in margins) else UNKNOWN


def single_peaked(curves: NDArray) -> str:
    """Of `curves` [P, T, K]: fails if one surely falls and later surely rises; else holds if one surely moves."""
    _, count, budgets = curves.shape
    if count < 3:
        return UNKNOWN
    level, moves = 0.05 / (budgets * count * (count - 1) / 2), False
    for curve in curves.transpose(2, 1, 0):
        changes = {(a, b): Mean.of(curve[b] - curve[a]) for a, b in combinations(range(count), 2)}
        sure = {pair: change.value for pair, change in changes.items() if abs(change.value) > change.margin(level)}
        first_trough = min((b for (_, b), change in sure.items() if change < 0), default=count)
        if any(a >= first_trough and change > 0 for (a, _), change in sure.items()):
            return FAILS
        moves = moves or bool(sure)
    return HOLDS if moves else UNKNOWN


def kernel_range(k: int) -> tuple[float, float]:
    """The middle 80% of Beta(2, k): the success chances whose tasks steer pass@k."""
    low, high = stats.beta.ppf([0.1, 0.9], 2, k)
    return float(low), float(high)
