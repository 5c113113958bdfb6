"""Which temperature to recommend, or why none. See docs/explanation/intervals.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trl_coverage.sampling.types import UNKNOWN_TEMPERATURE
from trl_coverage.scoring.table import figure_names
from trl_coverage.studies.sweep.types import ScoredSplit, Scores, Sweep

from .choice import best_point, contenders
from .estimates import unit_values
from .result import BY_REFERENCES, BY_VARIETY, Axes

FEWEST_RIGHT_SAMPLES = 3
JUNK_PRECISION = 0.1


@dataclass(frozen=True)
class Measured:
    """One split. Its units are prompts or blocks."""

    precision: NDArray  # [units, T]
    recall: NDArray  # [units, T]
    samples: int  # at each temperature
    axes: Axes = BY_REFERENCES
    floored: NDArray | None = None  # [T] what the floor is on, where that is not the axis

    @staticmethod
    def of(split: ScoredSplit, scores: Scores) -> "Measured":
        return Measured.on(axes_of(scores), split, scores.design.budget)

    @staticmethod
    def on(axes: Axes, split: ScoredSplit, budget: int) -> "Measured":
        def column(name: str) -> NDArray:
            return np.column_stack([unit_values(each, name) for each in split.scores])

        samples = budget * len(split.blocks) * len(split.prompts)
        if axes == BY_REFERENCES:
            return Measured(column("precision"), column("recall"), samples)
        floored = column("precision").mean(axis=0) if "precision" in figure_names(split.scores[0][0]) else None
        return Measured(column("sound"), column("distinct") / budget, samples, BY_VARIETY, floored)


def axes_of(scores: Scores) -> Axes:
    has_recall = scores.scorer.kind != "prompts"
    by_references = scores.scorer.sees_variety or not scores.variety or (has_recall and scores.design.budget < 2)
    return BY_REFERENCES if by_references else BY_VARIETY


@dataclass(frozen=True)
class Advice:
    place: int | None  # in the grid
    notes: Sequence[str] = ()
    is_informed: bool = True  # whether the samples say anything about temperature


def advise(sweep: Sweep, scores: Scores) -> Advice:
    selection, test = (Measured.of(split, scores) for split in (scores.selection, scores.test))
    if scores.scorer.kind == "prompts" and scores.design.budget < 2:
        return _uninformed("One sample a prompt cannot show which temperature is more varied")
    junk_can_hit = scores.scorer.kind in ("texts", "prompts")
    return recommend(sweep.samples.temperatures, selection, test, sweep.config.min_precision, junk_can_hit)


def recommend(
    temperatures: Sequence[float], selection: Measured, test: Measured, min_precision: float, junk_can_hit: bool = False
) -> Advice:
    """The test split chooses nothing. It can only withdraw a choice, where it has nothing to show at all."""
    if UNKNOWN_TEMPERATURE in temperatures:
        return Advice(None)
    if reason := _why_nothing_is_known(selection, min_precision, junk_can_hit):
        return _uninformed(reason)
    precision, recall = selection.precision.mean(axis=0), selection.recall.mean(axis=0)
    (good, wide), on_axis = selection.axes, selection.floored is None
    floored = precision if selection.floored is None else selection.floored
    eligible = np.flatnonzero(floored >= min_precision - 1e-12)
    best = best_point(precision[eligible], selection.recall[:, eligible], 0)
    if best is None:
        what = "`sound`" if on_axis and good == "sound" else "a precision"
        unmet = f"No temperature reached {what} of {min_precision:.1%} on the selection split"
        return Advice(None, [f"{unmet}: none is recommended."])
    place = int(eligible[best])
    if not (test.precision.any() or test.recall.any()):
        return _uninformed("No sample of the test split was right at any temperature")
    top = int(eligible[recall[eligible].argmax()])
    if recall[top] <= recall[place] + 1e-9:
        return Advice(place)
    lead = f"recall, {recall[top]:.1%} to {recall[place]:.1%}" if wide == "recall" else "different answers"
    passed_over = (
        f"On the selection split T = {temperatures[top]:g} had more {lead}, but that is within noise, and its "
        f"{'precision' if wide == 'recall' else 'sound share'} was {precision[top]:.1%} to {precision[place]:.1%}."
    )
    return Advice(place, [passed_over])


def _uninformed(reason: str) -> Advice:
    return Advice(None, [f"{reason}, so none is chosen, for any budget."], is_informed=False)


def _why_nothing_is_known(selection: Measured, min_precision: float, junk_can_hit: bool) -> str | None:
    best = float(selection.precision.mean(axis=0).max())
    if not best:
        return "No sample of the selection split was right at any temperature"
    if best < 0.5 and round(best * selection.samples) < FEWEST_RIGHT_SAMPLES:
        return f"Under {FEWEST_RIGHT_SAMPLES} samples of the selection split were right at each temperature"
    if best >= JUNK_PRECISION or min_precision:  # a lower floor says that so little is expected
        return None
    what = "Precision" if selection.axes == BY_REFERENCES else "The sound share"
    poor = f"{what} on the selection split is under {JUNK_PRECISION:.0%} at every temperature"
    if junk_can_hit:
        return f"{poor}, as it is for junk"
    alike = contenders(selection.precision).all() and contenders(selection.recall).all()
    return f"{poor}, and they cannot be told apart" if alike and selection.precision.shape[1] > 1 else None
