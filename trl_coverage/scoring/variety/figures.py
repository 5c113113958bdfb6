"""The three figures of one prompt."""

import numpy as np
from numpy.typing import NDArray

VARIETY_FIGURES = ("distinct", "top_share", "sound")
UNSOUND = -1  # in the place of a class


def variety_figures(classes: NDArray) -> dict[str, float]:
    """From each sample's class of meaning. One sound sample has no share to speak of."""
    _, sizes = np.unique(classes[classes != UNSOUND], return_counts=True)
    figures = {"distinct": float(len(sizes)), "sound": float(sizes.sum() / len(classes))}
    return figures | ({"top_share": float(sizes.max() / sizes.sum())} if sizes.sum() > 1 else {})
