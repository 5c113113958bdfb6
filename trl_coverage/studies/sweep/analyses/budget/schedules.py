"""Spending a budget of k samples over several temperatures. `failure` [P, T] is one sample's chance to fail a task."""

import heapq
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize

from trl_coverage.scoring.precision_recall import all_fail

TOLERANCE = 1e-7  # relative, on the chance that every sample fails
MOST_SPLITS = 2000


def mixing_helps(failure_a: ArrayLike, failure_b: ArrayLike, k: int) -> bool:
    """Whether some split of k samples between two temperatures beats both of them alone."""
    a, b = np.asarray(failure_a, dtype=np.float64), np.asarray(failure_b, dtype=np.float64)
    return bool((a ** (k - 1) * (a - b)).mean() > 0 and (b ** (k - 1) * (b - a)).mean() > 0)


def schedule_pass(n: int, c: NDArray, schedule: NDArray) -> NDArray:
    """[...] the unbiased chance that `schedule` [T] solves a task that had c [..., T] successes in n samples each."""
    return 1 - np.prod([all_fail(n, c[..., at], k)[..., k] for at, k in enumerate(schedule)], axis=0)


def best_schedule(failure: ArrayLike, k: int, most: ArrayLike | None = None) -> tuple[NDArray, bool]:
    """The whole numbers [T] that sum to k and fail least, and whether the search ended in time to prove it.

    `most` [T] caps them. The log of the mean failure is convex in real counts, so its tangents prune the search.
    """
    rows, copies = np.unique(np.asarray(failure, dtype=np.float64), axis=0, return_counts=True)
    logs, weights = np.log(rows.clip(min=1e-300)), np.log(copies / copies.sum())

    def objective(x: NDArray) -> tuple[float, NDArray]:
        terms = logs @ x + weights
        shares = np.exp(terms - terms.max())
        return terms.max() + np.log(shares.sum()), shares @ logs / shares.sum()

    width, order = logs.shape[1], count()
    floor, caps = np.zeros(width), np.minimum(np.full(width, float(k)), k if most is None else most)
    best = min((_fill(floor, caps, k, -favourite) for favourite in np.eye(width)), key=lambda x: objective(x)[0])
    least, boxes = objective(best)[0], [(-np.inf, next(order), floor, caps, best)]
    whole = {"type": "eq", "fun": lambda x: x.sum() - k, "jac": np.ones_like}
    for _ in range(MOST_SPLITS):
        if not boxes or boxes[0][0] >= least - TOLERANCE:
            return best.astype(int), True
        *_, low, high, start = heapq.heappop(boxes)
        bounds, options = list(zip(low, high, strict=True)), {"ftol": 1e-13}
        x = minimize(objective, start.clip(low, high), jac=True, bounds=bounds, constraints=whole, options=options).x
        x = x.clip(low, high)
        value, slope = objective(x)
        bound = value + slope @ (_fill(low, high, k, slope) - x)
        rounded = _rounded(x, low, high, k)
        if (reached := objective(rounded)[0]) < least - TOLERANCE:
            best, least = rounded, reached
        if bound < least - TOLERANCE and (high > low).any():
            at = np.where(high > low, abs(x - x.round()), -1).argmax()
            cut, is_at = min(np.floor(x[at]), high[at] - 1), np.arange(width) == at
            for part in [(low, np.where(is_at, cut, high)), (np.where(is_at, cut + 1, low), high)]:
                if part[0].sum() <= k <= part[1].sum():
                    heapq.heappush(boxes, (bound, next(order), *part, x))
    return best.astype(int), False


def _fill(low: NDArray, high: NDArray, k: int, cost: NDArray) -> NDArray:
    """The point of the box that sums to k and costs least."""
    order, x = cost.argsort(), low.copy()
    room = (high - low)[order]
    x[order] += (k - low.sum() - (room.cumsum() - room)).clip(0, room)
    return x


def _rounded(x: NDArray, low: NDArray, high: NDArray, k: int) -> NDArray:
    floor, ceiling = np.floor(x), np.ceil(x)
    return _fill(floor, ceiling, k, floor - x) if floor.sum() <= k <= ceiling.sum() else _fill(low, high, k, -x)
