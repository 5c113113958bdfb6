"""How well confidence matches correctness. Equal confidences count as one, so the order of the rows never matters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

BINS = 15


@dataclass(frozen=True)
class Tally:
    """At each distinct score [U], rising: the answers [..., U], and the right ones among them."""

    scores: NDArray
    answers: NDArray
    right: NDArray

    @staticmethod
    def of(scores: ArrayLike, correct: ArrayLike, weights: NDArray | None = None) -> "Tally":
        """From [N] and [N]. `weights` [..., N] say how often each of several resamples holds each answer."""
        scores, correct = np.asarray(scores, dtype=np.float64), np.asarray(correct, dtype=bool)
        if scores.ndim != 1 or not len(scores) or scores.shape != correct.shape or not np.isfinite(scores).all():
            raise ValueError("Give one finite score and one verdict for each of one or more answers.")
        order = np.argsort(scores)
        distinct, starts = np.unique(scores[order], return_index=True)
        counts = np.ones(len(scores)) if weights is None else weights[..., order]
        return Tally(distinct, *(np.add.reduceat(each, starts, axis=-1) for each in (counts, counts * correct[order])))

    @property
    def total(self) -> NDArray:
        return self.answers.sum(axis=-1)

    @property
    def overconfidence(self) -> NDArray:
        return self.scores * self.answers - self.right

    @property
    def bins(self) -> NDArray:
        """[U, BINS] one-hot."""
        return np.eye(BINS)[bin_of(self.scores)]


def bin_of(scores: NDArray) -> NDArray:
    """Bins have equal widths, and each is closed on the right."""
    return np.ceil((scores * BINS).round(9)).clip(1, BINS).astype(int) - 1


def accuracy(tally: Tally) -> NDArray:
    return tally.right.sum(axis=-1) / tally.total


def ece(tally: Tally) -> NDArray:
    return abs(tally.overconfidence @ tally.bins).sum(axis=-1) / tally.total


def ace(tally: Tally) -> NDArray:
    """Over bins of equal count. Answers that straddle an edge are shared between the bins in proportion."""
    seen, excess = (
        np.insert(np.atleast_2d(each).cumsum(axis=-1), 0, 0, axis=-1) for each in (tally.answers, tally.overconfidence)
    )
    at_edges = [np.interp(np.linspace(0, x[-1], BINS + 1), x, y) for x, y in zip(seen, excess, strict=True)]
    return abs(np.diff(at_edges)).sum(axis=-1).reshape(tally.total.shape) / tally.total


def brier(tally: Tally) -> NDArray:
    return (tally.right @ (1 - tally.scores) ** 2 + (tally.answers - tally.right) @ tally.scores**2) / tally.total


def auroc(tally: Tally) -> NDArray:
    """The chance that a right answer outranks a wrong one. NaN where there is no such pair."""
    wrong = tally.answers - tally.right
    wins = (tally.right * (wrong.cumsum(axis=-1) - wrong / 2)).sum(axis=-1)
    with np.errstate(invalid="ignore"):
        return wins / (tally.right.sum(axis=-1) * wrong.sum(axis=-1))


FIGURES = {"accuracy": accuracy, "ece": ece, "ace": ace, "brier": brier, "auroc": auroc}


def calibration_figures(confidences: ArrayLike, correct: ArrayLike) -> dict[str, float | None]:
    """`accuracy`, `ece`, `ace`, `brier` and `auroc`. The last is None where all are right, or all are wrong."""
    tally = Tally.of(confidences, correct)
    if not 0 <= tally.scores[0] <= tally.scores[-1] <= 1:
        raise ValueError("A confidence is a probability, from 0 to 1.")
    values = {name: float(figure(tally)) for name, figure in FIGURES.items()}
    return {name: None if np.isnan(value) else value for name, value in values.items()}


def reliability(tally: Tally) -> tuple[NDArray, NDArray, NDArray]:
    """The count, mean confidence and accuracy of each of ECE's bins that holds an answer."""
    count, stated, right = np.array([tally.answers, tally.scores * tally.answers, tally.right]) @ tally.bins
    filled = count > 0
    return count[filled], stated[filled] / count[filled], right[filled] / count[filled]


def risk_coverage(tally: Tally) -> tuple[NDArray, NDArray, NDArray]:
    """Falling thresholds, the share of questions answered at or above each, and the share of those that are wrong."""
    answered, right = tally.answers[::-1].cumsum(), tally.right[::-1].cumsum()
    return tally.scores[::-1], answered / tally.total, (answered - right) / answered
