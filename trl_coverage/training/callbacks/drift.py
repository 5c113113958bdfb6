"""How far the implicit rewards of a set of responses have moved."""

import numpy as np
from numpy.typing import NDArray

OF_RESPONSES = ("chosen", "rejected", "chosen_p10", "chosen_below_zero", "chosen_per_token")
OF_PAIRS = ("accuracy", "calibration_error")
BETTER_WHEN_LOWER = ("rejected", "chosen_below_zero", "calibration_error")


def response_metrics(chosen: NDArray, rejected: NDArray, chosen_lengths: NDArray, beta: float) -> dict[str, float]:
    """From the log-ratios of C chosen and any number of rejected responses, and the chosen ones' token counts [C]."""
    return {
        "drift/chosen": float(beta * chosen.mean()),
        **({"drift/rejected": float(beta * rejected.mean())} if len(rejected) else {}),
        "drift/chosen_p10": float(beta * np.percentile(chosen, 10)),
        "drift/chosen_below_zero": float((chosen < 0).mean()),
        "drift/chosen_per_token": float(chosen.sum() / max(chosen_lengths.sum(), 1)),
    }


def drift_metrics(ratios: NDArray, rewards: NDArray, chosen_lengths: NDArray, beta: float) -> dict[str, float]:
    """From log-ratios [P, 2] (chosen, rejected), their target rewards [P, 2] and chosen token counts [P]."""
    return response_metrics(ratios[:, 0], ratios[:, 1], chosen_lengths, beta) | {
        "drift/accuracy": float((ratios[:, 0] > ratios[:, 1]).mean()),
        "drift/calibration_error": float(np.sqrt(np.square(beta * ratios - rewards).mean())),
    }
