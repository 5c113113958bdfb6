"""Precision and recall between two sets of vectors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

SAME_VECTOR = 1e-4


@dataclass(frozen=True)
class KnnScores:
    """Precision and recall (Kynkäänniemi et al.), and density and coverage (Naeem et al.), point by point."""

    balls_per_sample: NDArray  # [G] the reference balls that hold each generated point
    in_a_sample_ball: NDArray  # [R]
    holds_a_sample: NDArray  # [R]
    k: int

    @property
    def precision(self) -> float:
        return float((self.balls_per_sample > 0).mean())

    @property
    def recall(self) -> float:
        return float(self.in_a_sample_ball.mean())

    @property
    def density(self) -> float:
        return float(self.balls_per_sample.mean() / self.k)

    @property
    def coverage(self) -> float:
        return float(self.holds_a_sample.mean())


def ball_radii(points: NDArray, k: int) -> NDArray:
    """[N] each point's distance to its k-th nearest other point."""
    return np.partition(cdist(points, points), k, axis=1)[:, k]


def knn_precision_recall(reference: ArrayLike, generated: ArrayLike, k: int) -> KnnScores:
    """Of the vectors [R, D] and [G, D] as given. A ball is open, and reaches the k-th neighbour in its own set."""
    reference, generated = np.asarray(reference, dtype=np.float64), np.asarray(generated, dtype=np.float64)
    if not 1 <= k < min(len(reference), len(generated)):
        raise ValueError(f"k must be at least 1, and each set needs more than k = {k} points.")
    distances = cdist(reference, generated)
    inside = distances < ball_radii(reference, k)[:, None]
    return KnnScores(inside.sum(axis=0), (distances < ball_radii(generated, k)).any(axis=1), inside.any(axis=1), k)


def chance_distance(references: NDArray, decoys: NDArray, chance: float) -> float:
    """The distance from the nearest reference [R, D] within which at most this share of the decoys [N, D] lie.

    A decoy that equals a reference is none.
    """
    distances = cdist(references, decoys).min(axis=0)
    distances = distances[distances > SAME_VECTOR]
    if not len(distances):
        return np.inf
    return float(np.sort(distances)[max(int(chance * (len(distances) + 1)) - 1, 0)]) - SAME_VECTOR / 2


def inside_balls(references: NDArray, samples: NDArray, reach: float) -> NDArray:
    """[R, G] which samples lie in the ball of which reference."""
    fellows = min(2, len(references) - 1)
    radii = np.minimum(ball_radii(references, fellows), reach)[:, None] if fellows else reach
    return cdist(references, samples) < radii


def nearest_hit(references: NDArray, counts: NDArray, samples: NDArray, reach: float = np.inf) -> tuple[float, float]:
    """Precision and recall for one prompt, from its distinct references [R, D] with their counts [R].

    A sample credits only its nearest reference, and only from inside that reference's ball. So one central answer
    cannot cover them all, and scattered nonsense covers none. No ball is wider than `reach`, and a lone one is as wide.
    """
    inside, nearest = inside_balls(references, samples, reach), cdist(references, samples).argmin(axis=0)
    credited = np.unique(nearest[inside[nearest, np.arange(len(samples))]])
    return float(inside.any(axis=0).mean()), float(counts[credited].sum() / counts.sum())


def reduce_together(reference: NDArray, generated: NDArray, variance: float = 0.9) -> tuple[NDArray, NDArray]:
    """Le Bronnec et al.'s preparation of unit vectors: one PCA over both sets."""
    both = np.concatenate([reference, generated]).astype(np.float64)
    if np.ptp(both, axis=0).any():
        distinct, copy_of = np.unique(both, axis=0, return_inverse=True)
        both = PCA(variance, svd_solver="full").fit(both).transform(distinct)[copy_of]  # equal points stay equal
    return both[: len(reference)], both[len(reference) :]


def cluster_memberships(points: NDArray, clusters: int = 20, runs: int = 10) -> NDArray:
    """[N, runs, clusters] one-hot k-means labels, for Sajjadi et al.'s histograms."""
    count = min(clusters, len(np.unique(points, axis=0)))
    labels = [KMeans(count, n_init=1, random_state=run).fit_predict(points) for run in range(runs)]
    return np.eye(clusters)[np.stack(labels, axis=1)]
