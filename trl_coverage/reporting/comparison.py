"""Recall at matched precision, and its paired difference from the first sweep's."""

from dataclasses import asdict, astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..metrics.frontier import best_point, weights_at_precision
from ..metrics.intervals import Estimate, bootstrap, jackknife, widened_if_few
from .results import Run

Sweep = dict[str, Any]


def default_precision(sweeps: list[Run]) -> float:
    """The baseline's floor, or else its precision where it has most recall. The test split has no say."""
    baseline, *others = ((run.sweep or {}) for run in sweeps)
    comparable = [sweep for sweep in (baseline, *others) if sweep["comparison_key"] == baseline["comparison_key"]]
    # At a run's very highest precision, the test split would fall short half the time.
    within_reach = 0.9 * min(max(sweep["selection"]["precision"][: _peak(sweep) + 1]) for sweep in comparable)
    return baseline["min_precision"] or min(baseline["selection"]["precision"][_peak(baseline)], within_reach)


def match_precision(sweeps: list[Run], target: float) -> list[dict[str, Any]]:
    """One row per sweep that compares with the first. `recall` is None where its frontier stays below `target`."""
    baseline: Any = sweeps[0].sweep
    rows = []
    for run in sweeps:
        sweep: Any = run.sweep
        if sweep["comparison_key"] == baseline["comparison_key"]:
            recall = _read_frontiers([sweep], target)
            difference = None if run is sweeps[0] else _read_frontiers([sweep, baseline], target)
            rows.append({"run": run.name, "precision": target, "recall": recall, "difference": difference})
    return rows


def _peak(sweep: Sweep) -> int:
    return best_point(np.array(sweep["selection"]["precision"]), np.array(sweep["selection"]["recall"]), 0) or 0


def _read_frontiers(sweeps: list[Sweep], target: float) -> dict[str, float] | None:
    """The first sweep's recall at `target`, less the second's if there is one, on the units that they share."""
    shared = sorted(set.intersection(*(set(sweep["units"]["ids"]) for sweep in sweeps)))
    if not shared:
        return None
    frontiers = [_frontier(sweep, shared) for sweep in sweeps]
    if any(frontier[:, 0].mean(axis=0).max() < target - 1e-12 for frontier in frontiers):
        return None
    edges = np.cumsum([frontier.shape[2] for frontier in frontiers])[:-1]

    def statistic(mean: NDArray) -> NDArray:
        first, *second = (each[1] @ weights_at_precision(each[0], target) for each in np.split(mean, edges, axis=1))
        return np.asarray(first - sum(second))

    by_prompt = sweeps[0]["unit"] == "prompt"
    found = Estimate(*map(float, (bootstrap if by_prompt else jackknife)(np.concatenate(frontiers, axis=2), statistic)))
    own, *baseline = (each[:, 1] @ weights_at_precision(each[:, 0].mean(axis=0), target) for each in frontiers)
    if by_prompt:
        found = widened_if_few(found, own - sum(baseline), can_lose=bool(baseline))
    return asdict(Estimate(*np.clip(astuple(found), -len(baseline), 1).tolist()))


def _frontier(sweep: Sweep, ids: list[Any]) -> NDArray:
    """[units, 2, T] precision and recall, up to the temperature where the selection split saw recall peak."""
    units = sweep["units"]
    place = {unit: at for at, unit in enumerate(units["ids"])}
    return np.stack([units["precision"], units["recall"]], axis=1)[[place[unit] for unit in ids], :, : _peak(sweep) + 1]
