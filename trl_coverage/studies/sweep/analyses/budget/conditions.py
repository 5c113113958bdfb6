"""Whether the theory of the best temperature applies to these tasks."""

from collections.abc import Sequence
from dataclasses import asdict

from numpy.typing import NDArray

from trl_coverage.core.intervals import ENOUGH_PROMPTS
from trl_coverage.scoring.precision_recall import pass_table

from . import condition_tests as conditions
from .condition_tests import FAILS, HOLDS, UNKNOWN, never_negative, rises
from .result import Conditions, NormalisedSlope, Response, VerdictsByTemperature

FEWEST_SAMPLES = 4


def check_conditions(accepted: NDArray, scores: NDArray | None, grid: NDArray, budgets: Sequence[int]) -> Conditions:
    """From verdicts [tasks, T, n]. With `scores` of that shape, slopes come from the score identity."""
    tasks, count, n = accepted.shape
    enough, slopes = tasks >= ENOUGH_PROMPTS and n >= FEWEST_SAMPLES, {}
    if enough and scores is None:
        slopes = {float(grid[at]): conditions.from_neighbours(accepted, grid, at) for at in range(1, count - 1)}
    elif enough and scores is not None:
        slopes = {float(t): conditions.from_scores(accepted[:, at], scores[:, at]) for at, t in enumerate(grid) if t}

    responses = {t: conditions.response(each) for t, each in slopes.items()}
    nested = {t: conditions.normalised_slopes(each, budgets) for t, each in slopes.items()}
    steps = {
        "response": [rises(reversed(each.values())) for each in responses.values()],
        "nested_slopes": [rises(each.values()) for each in nested.values()],
        "shape": [conditions.shape_moments(each) for each in slopes.values()],
    }
    at_each = {name: [never_negative(each, len(slopes)) for each in tests] for name, tests in steps.items()}
    curves = pass_table(n, accepted.sum(axis=2), budgets)
    verdicts = {
        "response": _overall(at_each["response"]),
        "single_peaks": conditions.single_peaked(curves) if enough else UNKNOWN,
        "nested_slopes": _overall(at_each["nested_slopes"]),
    }
    both_hold = verdicts["response"] == verdicts["single_peaks"] == HOLDS
    return Conditions(
        slopes_from="neighbours" if scores is None else "score",
        num_tasks=tasks,
        verdict=FAILS if FAILS in verdicts.values() else HOLDS if both_hold else UNKNOWN,
        verdicts=verdicts,
        by_temperature=VerdictsByTemperature(temperatures=list(slopes), **at_each),
        response=[
            Response(temperature=t, band=list(band), **asdict(mean.estimate()))
            for t, each in responses.items()
            for band, mean in each.items()
        ],
        normalised_slopes=[
            NormalisedSlope(temperature=t, k=k, **asdict(mean.estimate()))
            for t, each in nested.items()
            for k, mean in each.items()
        ],
    )


def _overall(verdicts: list[str]) -> str:
    return FAILS if FAILS in verdicts else HOLDS if 2 * verdicts.count(HOLDS) > len(verdicts) else UNKNOWN
