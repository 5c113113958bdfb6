"""Measurements: arrays in, numbers out."""

from .budget import turn_temperature, two_strata
from .calibration import calibration_figures
from .neighbours import knn_precision_recall
from .precision_recall import f_beta, pass_at_k, pr_curve
from .reshape import reshape_features
from .schedules import best_schedule, mixing_helps
from .semantic import semantic_confidence, semantic_entropy

__all__ = [
    "best_schedule",
    "calibration_figures",
    "f_beta",
    "knn_precision_recall",
    "mixing_helps",
    "pass_at_k",
    "pr_curve",
    "reshape_features",
    "semantic_confidence",
    "semantic_entropy",
    "turn_temperature",
    "two_strata",
]
