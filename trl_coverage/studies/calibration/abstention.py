"""The thresholds at which a calibration can abstain, and the error rate that each can promise."""

import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .figures import Tally, risk_coverage
from .result import STUDY_FILE, Step
from .risk import error_bounds, upper_error_bound
from .rules import RULES, rescaled
from .temperature import LOSSES

MISS = 0.05  # the chance that a promise is broken
MOST_QUESTIONS = 10**6


def abstention_steps(
    confidence: NDArray,
    correct: NDArray,
    groups: Sequence[str],
    candidates: int = 1,
    knots: Sequence[Sequence[float]] | None = None,
) -> list[Step]:
    """The thresholds worth having: each promises less error, by the next tenth of a point, than all that answer more.

    The same answers chose this way of scoring from among `candidates`, so those share the chance of a miss. They also
    made the isotonic `knots`, so the bounds come from the `confidence` before that map, which keeps its order.
    """
    thresholds, *seen = risk_coverage(Tally.of(confidence, correct))
    bounds = error_bounds(confidence, correct, np.unique(groups, return_inverse=True)[1], MISS / candidates)
    columns = np.array([rescaled(thresholds, knots), *seen, bounds])
    lowest_of_each = np.append(np.diff(columns[0]) < 0, True)  # the map gives a run of thresholds one value
    steps: list[Step] = []
    for threshold, coverage, error_rate, bound in columns.T[lowest_of_each][::-1].tolist():
        if not steps or _in_tenths(bound) < _in_tenths(steps[-1].error_bound):
            steps.append(Step(threshold=threshold, coverage=coverage, error_rate=error_rate, error_bound=bound))
    return steps


def _in_tenths(rate: float) -> int:
    return math.ceil(round(1000 * rate, 9))


def threshold_for(steps: Sequence[Step], max_error_rate: float) -> Step | None:
    """The step that answers most and can promise the rate."""
    meeting = [step for step in steps if step.error_bound <= max_error_rate + 1e-12]
    return max(meeting, key=lambda step: step.coverage, default=None)


def read_steps(stored: list[Step], folder: Path) -> list[Step]:
    """From the calibration file in `folder`.

    One that was saved without bounds kept only the thresholds that looked best, so all that it could have kept share
    the chance of a miss. Its shares give the fewest questions that it can have had.
    """
    if all("error_bound" in step.model_fields_set for step in stored):
        return stored
    shares = [share for step in stored for share in (step.coverage, step.coverage * step.error_rate)]
    questions = math.lcm(*(Fraction(share).limit_denominator(MOST_QUESTIONS).denominator for share in shares))
    group_size = 1.0
    if (study := STUDY_FILE.read(folder)) and study.num_questions["validation"] % questions == 0:
        questions = study.num_questions["validation"]
        group_size = study.num_questions["test"] / study.num_test_groups
    miss = MISS / (len(RULES) * len(LOSSES) * questions)
    bounds = (upper_error_bound(step.error_rate, step.coverage * questions / group_size, miss) for step in stored)
    return [step.model_copy(update={"error_bound": float(bound)}) for step, bound in zip(stored, bounds, strict=True)]
