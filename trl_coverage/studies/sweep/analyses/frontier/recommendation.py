"""Which temperature to recommend, or why none. See docs/intervals.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trl_coverage.sampling.types import UNKNOWN_TEMPERATURE
from trl_coverage.studies.sweep.types import ScoredSplit, Scores, Sweep

from .choice import best_point, contenders
from .estimates import unit_values

FEWEST_RIGHT_SAMPLES = 3
JUNK_PRECISION = 0.1


@dataclass(frozen=True)
class Measured:
    """One split. Its units are prompts or blocks."""

    precision: NDArray  # [units, T]
    recall: NDArray  # [units, T]
    samples: int  # at each temperature

    @staticmethod
    def of(split: ScoredSplit, budget: int) -> "Measured":
        precision, recall = (
            np.column_stack([unit_values(each, name) for each in split.scores]) for name in ("precision", "recall")
        )
        return Measured(precision, recall, budget * len(split.blocks) * len(split.prompts))


@dataclass(frozen=True)
class Advice:
    place: int | None  # in the grid
    notes: Sequence[str] = ()
    is_informed: bool = True  # whether the samples say anything about temperature


def advise(sweep: Sweep, scores: Scores) -> Advice:
    selection, test = (Measured.of(split, scores.design.budget) for split in (scores.selection, scores.test))
    junk_can_hit = scores.scorer.kind == "texts"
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
    place = best_point(precision, selection.recall, min_precision)
    if place is None:
        unmet = f"No temperature reached a precision of {min_precision:.1%} on the selection split"
        return Advice(None, [f"{unmet}: none is recommended."])
    if not (test.precision.any() or test.recall.any()):
        return _uninformed("No sample of the test split was right at any temperature")
    top = int((recall * (precision >= min_precision)).argmax())
    if recall[top] <= recall[place] + 1e-9:
        return Advice(place)
    passed_over = (
        f"On the selection split T = {temperatures[top]:g} had more recall, {recall[top]:.1%} to {recall[place]:.1%}, "
        f"but that is within noise, and its precision was {precision[top]:.1%} to {precision[place]:.1%}."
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
    poor = f"Precision on the selection split is under {JUNK_PRECISION:.0%} at every temperature"
    if junk_can_hit:
        return f"{poor}, as it is for junk"
    alike = contenders(selection.precision).all() and contenders(selection.recall).all()
    return f"{poor}, and they cannot be told apart" if alike and selection.precision.shape[1] > 1 else None
