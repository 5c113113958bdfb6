"""Agreement between a signal and people's ratings."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata


def spearman(ratings: NDArray, signals: NDArray) -> NDArray:
    """[F] the correlation of mid-ranks between `ratings` [S], which must vary, and each column of `signals` [S, F].

    A signal that is the same for all tells nothing apart, and gets 0.
    """
    x, y = (rankdata(each, axis=0) - (len(ratings) + 1) / 2 for each in (ratings, signals))
    spread = np.sqrt((x @ x) * (y * y).sum(axis=0))
    return np.divide(x @ y, spread, out=np.zeros(signals.shape[1]), where=spread > 0)
