"""Estimating every setting's figures from a few noisy ones, with a Gaussian process.

A figure on one unit is the setting's own, plus the unit's level, plus how this unit takes to settings of this kind,
plus noise. The first and the third vary smoothly over the settings.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

# Variances, as multiples of the noise's.
SETTINGS, UNIT_LEVEL, UNIT_TASTE, OVERALL = 1.0, 4.0, 1.0, 100.0


class Belief(NamedTuple):
    mean: NDArray  # [settings, figures]
    covariance: NDArray  # [settings, settings] as a multiple of the noise's variance


def likeness(coordinates: NDArray) -> NDArray:
    """Matern's kernel of order 5/2."""
    distance = np.sqrt(5) * cdist(coordinates, coordinates)
    return (1 + distance + distance**2 / 3) * np.exp(-distance)


def believe(alike: NDArray, values: NDArray) -> Belief:
    """From `values` [settings, units, figures], with NaN where nothing was measured.

    Units that were given the same settings enter as one mean, so the work does not grow with their number.
    """
    patterns, group_of = np.unique(~np.isnan(values[:, :, 0].T), axis=0, return_inverse=True)
    seen, means, noises = [], [], []
    for group, pattern in enumerate(patterns):
        settings, units = np.flatnonzero(pattern), np.flatnonzero(group_of.ravel() == group)
        seen.append(settings)
        means.append(values[np.ix_(settings, units)].mean(axis=1))
        noises.append(
            (UNIT_LEVEL + UNIT_TASTE * alike[np.ix_(settings, settings)] + np.eye(len(settings))) / len(units)
        )
    at, prior = np.concatenate(seen), SETTINGS * alike + OVERALL
    weights = np.linalg.solve(prior[np.ix_(at, at)] + block_diag(*noises), prior[at]).T
    return Belief(weights @ np.concatenate(means), prior - weights @ prior[at])


def noise_of(values: NDArray) -> NDArray:
    """[figures] the standard deviation that neither the setting nor the unit explains, from a full table."""
    residuals = values - values.mean(axis=0) if len(values) > 1 else values
    return (residuals - residuals.mean(axis=1, keepdims=True)).std(axis=(0, 1))
