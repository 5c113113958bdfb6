"""Recall at matched precision, and its paired difference from the first sweep's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.intervals import Estimate, jackknife, over_prompts, unseen_in_blocks, widened_bootstrap
from trl_coverage.core.records import Record

from .choice import most_recall, weights_at_precision
from .result import Frontier


class Match(Record):
    run: str
    precision: float
    recall: Estimate | None  # None where the frontier stays below that precision
    difference: Estimate | None


class Sampled(NamedTuple):
    by_blocks: bool
    trials_per_block: int


def default_precision(sweeps: list[Frontier]) -> float:
    """The baseline's floor, or else its precision at its recommended temperature, on the selection split."""
    baseline = sweeps[0]
    # At a run's very highest precision, the test split would fall short half the time.
    within_reach = 0.9 * min(max(sweep.selection.precision[: _peak(sweep) + 1]) for sweep in sweeps)
    chosen = zip(baseline.points, baseline.selection.precision, strict=True)
    advised = next((precision for point, precision in chosen if point is baseline.recommended), within_reach)
    return baseline.floor_on_axis or min(advised, within_reach)


def match_precision(sweeps: dict[str, Frontier], target: float) -> Iterator[Match]:
    baseline = next(iter(sweeps.values()))
    for name, sweep in sweeps.items():
        difference = None if sweep is baseline else _read_frontiers([sweep, baseline], target)
        yield Match(run=name, precision=target, recall=_read_frontiers([sweep], target), difference=difference)


def _peak(sweep: Frontier) -> int:
    """Where a frontier ends. A lead within noise counts here: cutting one run short would fake a difference."""
    means = sweep.selection
    return most_recall(np.array(means.precision), np.array(means.recall), np.arange(len(means.recall)))


def _read_frontiers(sweeps: list[Frontier], target: float) -> Estimate | None:
    """The first sweep's recall at `target`, less the second's if there is one, on the units that they share."""
    shared = sorted(set.intersection(*(set(sweep.units.ids) for sweep in sweeps)), key=str)
    if not shared:
        return None
    first = sweeps[0]
    trials = first.num_prompts.test * (1 if first.scoring.kind == "verifier" else first.budget)
    return recall_at([up_to_peak(sweep, shared) for sweep in sweeps], target, Sampled(first.unit == "block", trials))


def recall_at(frontiers: list[NDArray], target: float | None, sampled: Sampled) -> Estimate | None:
    """The same, of one or two frontiers [units, 2, T]. None where one stays below `target`.

    With no target it is the precision of the last point, which then varies with each resample too.
    """
    is_fixed, target = target is not None, frontiers[-1][:, 0, -1].mean() if target is None else target
    if any(frontier[:, 0].mean(axis=0).max() < target - 1e-12 for frontier in frontiers):
        return None
    edges = np.cumsum([frontier.shape[2] for frontier in frontiers])[:-1]

    def statistic(mean: NDArray) -> NDArray:
        level = target if is_fixed else mean[0, -1]
        first, *second = (each[1] @ weights_at_precision(each[0], level) for each in np.split(mean, edges, axis=1))
        return np.asarray(first - sum(second))

    joined, least = np.concatenate(frontiers, axis=2), 1 - len(frontiers)
    if not sampled.by_blocks:  # resampling sees the interpolation vary, but not the prompts that are missing
        found = Estimate(*widened_bootstrap(joined, statistic).tolist())
        own, *baseline = (each[:, 1] @ weights_at_precision(each[:, 0].mean(axis=0), target) for each in frontiers)
        unseen = over_prompts(own - sum(baseline), least)
    else:
        found = Estimate(*map(float, jackknife(joined, statistic)))
        unseen = unseen_in_blocks(found.value, len(joined), sampled.trials_per_block)
    return found.covering(unseen).within(least, 1)


def up_to_peak(sweep: Frontier, ids: Sequence[object]) -> NDArray:
    """[units, 2, T] precision and recall, up to the temperature where the selection split saw recall peak."""
    units = sweep.units
    place: dict[object, int] = {unit: at for at, unit in enumerate(units.ids)}
    return np.stack([units.precision, units.recall], axis=1)[[place[unit] for unit in ids], :, : _peak(sweep) + 1]
