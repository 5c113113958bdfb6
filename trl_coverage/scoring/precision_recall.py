"""Precision and recall between two distributions (Sajjadi et al. 2018), and pass@k."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Slopes spread evenly in angle, closer together towards the two axes, which F_8 and F_1/8 look at.
LAMBDAS = np.tan(np.pi / 4 * (1 - np.cos(np.linspace(0, np.pi, 53)[1:-1])))


def pr_curve(p: ArrayLike, q: ArrayLike, lambdas: ArrayLike) -> tuple[NDArray, NDArray]:
    """Precision and recall [..., L] of a model `q` [..., X] against a reference `p` [..., X], at each slope [L]."""
    p, q, lambdas = (np.asarray(each, dtype=np.float64) for each in (p, q, lambdas))
    if p.shape != q.shape or (p < 0).any() or (q < 0).any() or not (lambdas > 0).all():
        raise ValueError("p and q must be probabilities over the same outcomes, and lambdas must be above 0.")
    precision = np.minimum(lambdas.reshape(-1, 1) * p[..., None, :], q[..., None, :]).sum(axis=-1)
    return precision, precision / lambdas


def f_beta(precision: NDArray, recall: NDArray, beta: float) -> NDArray:
    """The best F score along a curve [..., L]. F_8 summarises recall, and F_1/8 precision."""
    denominator = np.maximum(beta**2 * precision + recall, np.finfo(float).tiny)
    return ((1 + beta**2) * precision * recall / denominator).max(axis=-1)


def exact_f_scores(p: NDArray, q: NDArray) -> dict[str, float]:
    """F_8 and F_1/8 of one pair of distributions. The maximum lies where the curve bends, at a slope q / p."""
    shared = (p > 0) & (q > 0)
    precision, recall = pr_curve(p[shared], q[shared], np.unique([1.0, *(q[shared] / p[shared])]))
    return {"f_8": float(f_beta(precision, recall, 8)), "f_1_8": float(f_beta(precision, recall, 1 / 8))}


def all_fail(n: ArrayLike, c: ArrayLike, most: int) -> NDArray:
    """[..., most + 1] unbiased estimates of (1 - p)^k for k = 0 to `most`, from c successes in n samples."""
    left = np.asarray(n)[..., None] - np.arange(most)
    steps = (left - np.asarray(c)[..., None]).clip(min=0) / left
    return np.concatenate([np.ones((*steps.shape[:-1], 1)), steps.cumprod(axis=-1)], axis=-1)


def pass_table(n: int, solved: NDArray, budgets: Sequence[int]) -> NDArray:
    """[..., K] pass@k at each budget, working out each distinct count of successes [...] once."""
    counts, places = np.unique(solved, return_inverse=True)
    return 1 - all_fail(n, counts, max(budgets))[:, list(budgets)][places]


def pass_at_k(n: ArrayLike, c: ArrayLike, k: int) -> float | NDArray:
    """The unbiased chance that one of k samples is correct, from n samples of which c are: 1 - C(n-c, k) / C(n, k)."""
    n, c = np.asarray(n), np.asarray(c)
    if k < 1 or (n < k).any() or (c < 0).any() or (c > n).any():
        raise ValueError("pass@k needs 1 <= k <= n and 0 <= c <= n.")
    all_wrong = all_fail(n, c, k)[..., k]
    return 1 - all_wrong if all_wrong.ndim else float(1 - all_wrong)
