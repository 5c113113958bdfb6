"""Reading a precision-recall frontier, with its points in order of rising temperature."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

NEGLIGIBLE_GAP = 0.001  # in recall; a smaller lead separates nothing, however sure it is
FEWEST_TO_COMPARE = 3
PRECISION_KEPT = 0.95  # a lead in recall that may be noise is worth a twentieth of the precision, and no more


def contenders(values: NDArray, slack: float = 1) -> NDArray:
    """[T] which columns of the paired `values` [units, T] could be the best: at `slack` 1, a 95% confidence set."""
    units, count = values.shape
    if units < FEWEST_TO_COMPARE or count < 2:
        return np.ones(count, dtype=bool)
    mean, covariance = values.mean(axis=0), np.cov(values.T)
    variance = np.add.outer(covariance.diagonal(), covariance.diagonal()) - 2 * covariance
    # Never more lenient than a two-sided test, which three lucky prompts of many cannot pass.
    margin = stats.t.ppf(1 - 0.05 / max(count - 1, 2), units - 1) * np.sqrt(variance.clip(min=0) / units)
    return (mean - mean[:, None] <= slack * np.maximum(margin, NEGLIGIBLE_GAP)).all(axis=1)


def nearly_as_precise(precision: NDArray, places: NDArray, kept: float) -> NDArray:
    """Those of `places` with at least the share `kept` of the highest precision among them."""
    return places[precision[places] >= kept * precision[places].max() - 1e-12]


def most_recall(precision: NDArray, recall: NDArray, places: NDArray) -> int:
    """Of equals, the most precise."""
    return int(max(places, key=lambda at: (round(recall[at], 12), precision[at])))


def best_point(precision: NDArray, recall: NDArray, min_precision: float) -> int | None:
    """From precision [T] and each unit's recall [units, T]. None if no point meets the floor.

    Among the points that do, and whose recall no other of them clearly beats, precision decides.
    """
    eligible = np.flatnonzero(precision >= min_precision - 1e-12)
    if not len(eligible):
        return None
    tied = eligible[contenders(recall[:, eligible])]
    return most_recall(precision, recall.mean(axis=0), nearly_as_precise(precision, tied, PRECISION_KEPT))


def weights_at_precision(precision: NDArray, target: float) -> NDArray:
    """Interpolation weights for where the frontier, followed down from its last point, first reaches `target`.

    If it never does, they pick its most precise point.
    """
    weights, reached = np.zeros(len(precision)), np.flatnonzero(precision >= target - 1e-12)
    at = reached[-1] if len(reached) else precision.argmax()
    if len(reached) and at + 1 < len(precision):
        weights[at + 1] = max(precision[at] - target, 0) / (precision[at] - precision[at + 1])
    weights[at] = 1 - weights.sum()
    return weights
