"""Fitting one temperature tau to gold tokens, in one pass and without keeping any logits.

Both losses are convex in 1 / tau, so the optimum is where their slope in 1 / tau is zero. Each token adds its slope at
fixed Chebyshev nodes in log tau. The sum is analytic, so its interpolant is exact to float32, and Brent's method finds
the root of that.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebpts2
from numpy.typing import NDArray
from scipy.interpolate import BarycentricInterpolator
from scipy.optimize import brentq
from torch import Tensor

LOSSES = ("nll", "selective_smoothing")
TAU_RANGE = (0.1, 10.0)
SMOOTHING = 0.5  # the weight of the tokens that the model does not rank first

_RULED_OUT = -800  # below the top logit. Some models mask tokens so, and no tau in the range gives them any mass.
_ENDS = np.log(TAU_RANGE)
_NODES = _ENDS.mean() + chebpts2(129) * np.ptp(_ENDS) / 2


@dataclass(frozen=True)
class Fit:
    tau: float
    at_edge: bool  # the loss still falls at this end of the range


def token_slopes(logits: Tensor, gold: int) -> NDArray:
    """[2, nodes] each loss's slope in 1 / tau, for one token with `logits` [V]."""
    shifted = logits.float() - logits.max()
    z, z_gold = shifted[shifted > _RULED_OUT], shifted[gold].item()
    expected = []
    for inverse in torch.from_numpy(np.exp(-_NODES)).to(z).split(max(2**19 // len(z), 1) if z.is_cpu else len(_NODES)):
        weights = (inverse[:, None] * z).clamp_(min=-80).exp_()  # smaller ones would be denormal, which is slow
        expected.append((weights * z).sum(dim=1) / weights.sum(dim=1))
    mean = torch.cat(expected).cpu().numpy().astype(np.float64)
    smoothed = (1 - SMOOTHING) * (mean - z_gold) if z_gold == 0 else SMOOTHING * (mean - z.mean().item())
    return np.stack([mean - z_gold, smoothed])


def fit_temperature(slopes: NDArray) -> Fit:
    """From one loss's slopes [nodes], summed over tokens."""
    if slopes[0] <= 0 or slopes[-1] >= 0:
        return Fit(TAU_RANGE[int(slopes[-1] >= 0)], at_edge=True)
    crossing = int(np.argmax(slopes <= 0))
    root = brentq(BarycentricInterpolator(_NODES, slopes, rng=0), *_NODES[crossing - 1 : crossing + 1])
    return Fit(float(np.exp(root)), at_edge=False)
