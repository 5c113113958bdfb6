"""From each run's frontier to a verdict on recall at matched precision."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.intervals import pseudo_values
from trl_coverage.studies.sweep.analyses.frontier.choice import NEGLIGIBLE_GAP, weights_at_precision

from .crossed import Crossed
from .result import Difference, Verdict

Frontiers = Sequence[NDArray]  # for each seed [units, 2, T]: precision and recall, up to its recommended temperature
WITHIN_REACH = 0.95  # of a run's highest precision, at which a few prompts decide whether it is reached


def difference_of(name: str, first: Frontiers, own: Frontiers, alpha: float, floor: float = 0) -> Difference:
    level = common_precision(first, own, floor)
    before, after = (np.array([recall_by_unit(each, level) for each in side]) for side in (first, own))
    crossed = Crossed.of(after - before) if min(before.shape) > 1 else None
    found = Difference(
        name=name,
        precision=level,
        first=float(before.mean()),
        own=float(after.mean()),
        difference=crossed.estimate(alpha).within(-1, 1) if crossed else None,
        seeds_needed=None,
        units_needed=None,
    )
    if crossed and verdict_on(found) == "cannot tell" and abs(crossed.mean) > NEGLIGIBLE_GAP:
        units = crossed.units_needed(alpha)
        found.seeds_needed, found.units_needed = crossed.seeds_needed(alpha), units and 2 * units  # for both splits
    return found


def verdict_on(found: Difference) -> Verdict:
    if found.difference is None or abs(found.difference.value) <= NEGLIGIBLE_GAP:
        return "cannot tell"
    return "better" if found.difference.low > 0 else "worse" if found.difference.high < 0 else "cannot tell"


def common_precision(first: Frontiers, own: Frontiers, floor: float = 0) -> float:
    """That of the more precise variant at its best, or the floor, as far as every run can reach it."""
    curves = [[each[:, 0].mean(axis=0) for each in side] for side in (first, own)]
    recommended = max(floor, *(np.mean([curve[-1] for curve in side]) for side in curves))
    return float(min(recommended, WITHIN_REACH * min(curve.max() for side in curves for curve in side)))


def recall_by_unit(frontier: NDArray, level: float) -> NDArray:
    """[units] whose mean is the recall at `level`, and whose spread holds the noise of the interpolation too."""
    return pseudo_values(frontier, lambda mean: float(mean[1] @ weights_at_precision(mean[0], level)))
