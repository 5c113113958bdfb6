"""Upper confidence bounds on the error rate of answering only at or above a threshold."""

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

MOST_STARTS, FEWEST_AT_A_START = 4, 25


def upper_error_bound(error_rate: ArrayLike, answers: ArrayLike, miss: float) -> NDArray:
    """Clopper and Pearson's, from independent answers. The true rate lies above it with a chance of at most `miss`."""
    wrong = np.multiply(error_rate, answers)
    right = answers - wrong
    return np.where(right > 1e-9, stats.beta.isf(miss, wrong + 1, np.maximum(right, 1e-9)), 1.0)


def independent_answers(wrong: NDArray, groups: NDArray, miss: float) -> NDArray:
    """[N] how many independent answers the first 1, 2, ... N are worth, when those of a group may err together.

    This is Korn and Graubard's effective size, with one more group whose answers all agree, since a few groups cannot
    show that there is none. It is never less than if that held for every group.
    """
    sizes, errors, steps = Counter[int](), Counter[int](), []
    for group, error in zip(groups.tolist(), wrong.astype(int).tolist(), strict=True):
        m, e = sizes[group], errors[group]
        steps.append([1, error, m == 0, 2 * m + 1, error * (2 * e + 1), e + error * (m + 1)])
        sizes[group], errors[group] = m + 1, e + error
    count, total, seen, sizes_squared, errors_squared, products = np.cumsum(steps, axis=0, dtype=np.float64).T
    rate, freedom, worst = total / count, np.maximum(seen - 1, 1), sizes_squared / count
    scatter = (errors_squared - 2 * rate * products + rate**2 * sizes_squared) * seen / freedom
    inflation = np.maximum(scatter / np.maximum(count * rate * (1 - rate), 1e-9), 1)
    few_groups = (stats.t.isf(miss, freedom) / stats.norm.isf(miss)) ** 2
    return count / np.minimum(few_groups * (seen * inflation + worst) / (seen + 1), worst)


def error_bounds(confidence: NDArray, correct: NDArray, groups: NDArray, miss: float) -> NDArray:
    """[U] a bound at each distinct confidence, falling, that stays valid when the threshold is searched for.

    For a given rate, the chance that any threshold whose bound meets it has a higher true rate is at most `miss`.
    This is fixed-sequence testing from several starts (Learn then Test, Angelopoulos et al.): from the most confident
    eighth, quarter and half of the answers, and from all, the threshold falls for as long as each test passes.
    """
    order = np.argsort(-confidence, kind="stable")
    wrong, counts = ~correct[order], np.unique(confidence, return_counts=True)[1][::-1].cumsum()
    wanted = [len(order) >> n for n in range(MOST_STARTS) if n == 0 or len(order) >> n >= FEWEST_AT_A_START]
    starts = np.unique(np.searchsorted(counts, wanted))
    worth = independent_answers(wrong, groups[order], miss / len(starts))[counts - 1]
    alone = upper_error_bound(wrong.cumsum()[counts - 1] / counts, worth, miss / len(starts))
    bounds = np.ones(len(counts))
    for start in starts:
        bounds[start:] = np.minimum(bounds[start:], np.maximum.accumulate(alone[start:]))
    return bounds
