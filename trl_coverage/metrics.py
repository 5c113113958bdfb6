"""The features' maths that users may call: arrays in, numbers out."""

from .sampling.reshape import reshape_features
from .scoring.neighbours import knn_precision_recall
from .scoring.precision_recall import f_beta, pass_at_k, pr_curve
from .studies.calibration.figures import calibration_figures
from .studies.calibration.semantic import semantic_confidence, semantic_entropy
from .studies.sweep.analyses.budget.schedules import best_schedule, mixing_helps
from .studies.sweep.analyses.budget.temperature import turn_temperature, two_strata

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
