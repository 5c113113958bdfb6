"""How far the implicit rewards of a set of preference pairs have moved."""

import numpy as np
from numpy.typing import NDArray


def drift_metrics(ratios: NDArray, rewards: NDArray, chosen_lengths: NDArray, beta: float) -> dict[str, float]:
    """From log-ratios [P, 2] (chosen, rejected), their target rewards [P, 2] and chosen token counts [P]."""
    implicit = beta * ratios
    return {
        "drift/chosen": float(implicit[:, 0].mean()),
        "drift/rejected": float(implicit[:, 1].mean()),
        "drift/chosen_p10": float(np.percentile(implicit[:, 0], 10)),
        "drift/chosen_below_zero": float((ratios[:, 0] < 0).mean()),
        "drift/chosen_per_token": float(ratios[:, 0].sum() / max(chosen_lengths.sum(), 1)),
        "drift/accuracy": float((ratios[:, 0] > ratios[:, 1]).mean()),
        "drift/calibration_error": float(np.sqrt(np.square(implicit - rewards).mean())),
    }
