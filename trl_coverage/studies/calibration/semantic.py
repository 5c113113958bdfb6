"""Confidence in a meaning, from sampled answers that are clustered by meaning (Lamb et al. 2026)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr


@dataclass(frozen=True)
class _Clusters:
    """One value per cluster. An answer's s is exp(mean token log-probability)."""

    log_share: NDArray
    log_sum: NDArray  # of s
    log_product: NDArray
    entropy: NDArray  # of s / sum of s


# Each gives log scores, up to a constant.
MEASURES: dict[str, Callable[[_Clusters, float], NDArray]] = {
    "e_sc": lambda c, alpha: c.log_share,
    "l_sc": lambda c, alpha: c.log_sum,
    "ml_sc": lambda c, alpha: c.log_sum - c.log_share,
    "b_sc": lambda c, alpha: c.log_share + c.log_product,
    "t_sc": lambda c, alpha: (c.log_share + c.log_product) / alpha,
    "ic_sc": lambda c, alpha: c.log_sum - c.entropy,
    "g_sc": lambda c, alpha: c.log_share + alpha * c.log_product,
}
WITH_ALPHA, ALPHAS = ("t_sc", "g_sc"), (0.5, 0.75, 1.25)


def semantic_confidence(
    mean_logprobs: ArrayLike, clusters: ArrayLike, measure: str = "e_sc", alpha: float = 0.5
) -> NDArray:
    """One confidence per distinct cluster id, in the ids' rising order, from each answer's [N] score and cluster."""
    scores, ids = np.asarray(mean_logprobs, dtype=np.float64), np.asarray(clusters)
    if measure not in MEASURES:
        raise ValueError(f"`measure` must be one of {', '.join(MEASURES)}; got {measure!r}.")
    if scores.ndim != 1 or not len(scores) or scores.shape != ids.shape or not np.isfinite(scores).all():
        raise ValueError("Give one finite mean log-probability and one cluster id for each of one or more answers.")
    if measure in WITH_ALPHA and not 0 < alpha < np.inf:
        raise ValueError(f"`alpha` must be above 0; got {alpha}.")
    _, member_of, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    log_sum = np.full(len(sizes), -np.inf)
    np.logaddexp.at(log_sum, member_of, scores)
    entropy = np.bincount(member_of, entr(np.exp(scores - log_sum[member_of])))
    log_scores = MEASURES[measure](
        _Clusters(np.log(sizes / len(scores)), log_sum, np.bincount(member_of, scores), entropy), alpha
    )
    return np.exp(log_scores - np.logaddexp.reduce(log_scores))


def semantic_entropy(confidences: ArrayLike) -> float:
    """In nats, over one question's clusters."""
    return float(entr(np.asarray(confidences, dtype=np.float64)).sum())
