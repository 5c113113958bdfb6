"""Which temperature for k samples: chosen on one split, and measured on the other."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.intervals import Estimate, bounded_means, over_blocks, over_prompts
from trl_coverage.scoring.precision_recall import all_fail, pass_table
from trl_coverage.studies.sweep.analyses.frontier.choice import contenders
from trl_coverage.studies.sweep.analyses.frontier.estimates import pass_over_blocks

from .condition_tests import UNKNOWN, Mean, all_positive, kernel_range
from .conditions import check_conditions
from .result import BesideTurn, Best, ByBudget, Kernel, MixedPair, NoTurn, PassAtK, Schedule, Turn
from .schedules import best_schedule, schedule_pass
from .temperature import best_temperature, turn_temperature

BUDGETS_AT_ONCE = 16  # each takes a value for every prompt and temperature


@dataclass(frozen=True)
class Outcomes:
    """One split. Its units are prompts, with P = 1, or blocks of samples of all P prompts."""

    accepted: NDArray  # [units, P, T, n]
    scores: NDArray | None  # the same shape: each sample's d/dT log-probability
    entropies: NDArray | None  # [T] TURN's mean token entropy
    by_blocks: bool

    @cached_property
    def solved(self) -> NDArray:
        """[units, P, T]."""
        return self.accepted.sum(axis=3)

    @property
    def n(self) -> int:
        return self.accepted.shape[3]

    def pass_at(self, k: int) -> NDArray:
        """[units, T]."""
        return pass_table(self.n, self.solved, [k])[..., 0].mean(axis=1)

    def every_pass_at(self) -> Iterator[NDArray]:
        """[units, T] for k = 1 to n."""
        so_far = np.ones((*self.solved.shape, 1))
        for start in range(0, self.n, BUDGETS_AT_ONCE):
            size = min(BUDGETS_AT_ONCE, self.n - start)
            so_far = so_far[..., -1:] * all_fail(self.n - start, self.solved, size)[..., 1:]
            yield from (1 - so_far.mean(axis=1)).transpose(2, 0, 1)

    def of_schedule(self, schedule: NDArray) -> NDArray:
        """[units]."""
        return schedule_pass(self.n, self.solved, schedule).mean(axis=1)

    def difference(self, gaps: NDArray, k: int) -> Estimate:
        """Of two ways to spend k samples, from their gap [units] in pass@k."""
        if self.by_blocks:
            return over_blocks(gaps, self.accepted.shape[1] * (self.n // k), least=-1)
        return over_prompts(gaps, least=-1)


def default_budgets(n: int) -> list[int]:
    return sorted({n, *(k for k in (3, 10, 100, *(2**power for power in range(20))) if k < n)})


def study_budgets(
    selection: Outcomes, test: Outcomes, temperatures: Sequence[float], budgets: Sequence[int]
) -> ByBudget:
    grid, places, best = np.array(temperatures), [], []
    precision = selection.pass_at(1).mean(axis=0)
    for k, values in enumerate(selection.every_pass_at(), 1):
        tied = contenders(values)
        places.append(best_temperature(grid, values, tied, precision))
        best.append(Best(k=k, temperature=temperatures[places[-1]], tied=grid[tied].tolist()))
    chosen = {k: places[k - 1] for k in budgets}
    bounds = np.stack([_with_intervals(values, k, test) for k, values in enumerate(test.every_pass_at(), 1)], axis=2)
    accepted, scores = _by_task(selection, test)
    return ByBudget(
        temperatures=list(temperatures),
        budgets=list(budgets),
        pass_at_k=PassAtK(value=bounds[0].tolist(), low=bounds[1].tolist(), high=bounds[2].tolist()),
        best=best,
        kernel=[_kernel(k, accepted[:, at].mean(axis=1)) for k, at in chosen.items()],
        conditions=check_conditions(accepted, scores, grid, budgets),
        schedules=[_schedule(k, at, selection, test, temperatures) for k, at in chosen.items() if k > 1],
        turn=_turn(selection.entropies, test, grid, chosen),
    )


def _with_intervals(values: NDArray, k: int, test: Outcomes) -> NDArray:
    """[3, T] value, low and high of pass@k."""
    if not test.by_blocks:
        return bounded_means(values)
    return np.transpose([astuple(pass_over_blocks(each, test.accepted.shape[1], test.n, k)) for each in values.T])


def _by_task(selection: Outcomes, test: Outcomes) -> tuple[NDArray, NDArray | None]:
    """Verdicts and scores [tasks, T, samples] of both splits: testing a condition chooses nothing."""

    def joined(one: NDArray, other: NDArray) -> NDArray:
        both = np.concatenate([one, other])
        return np.concatenate(both, axis=2) if test.by_blocks else both[:, 0]

    scores = None if selection.scores is None or test.scores is None else joined(selection.scores, test.scores)
    return joined(selection.accepted, test.accepted), scores


def _kernel(k: int, chances: NDArray) -> Kernel:
    low, high = kernel_range(k)
    shares = {"harder": chances < low, "within": (chances >= low) & (chances <= high), "easier": chances > high}
    return Kernel(k=k, mode=1 / k, low=low, high=high, **{name: float(s.mean()) for name, s in shares.items()})


def _schedule(k: int, single: int, selection: Outcomes, test: Outcomes, grid: Sequence[float]) -> Schedule:
    # Half a success and half a failure are added, or a task solved n times in n would count as certain.
    failure = (selection.n - selection.solved.reshape(-1, len(grid)) + 0.5) / (selection.n + 1)
    schedule, proven = best_schedule(failure, k, most=[k if t else 1 for t in grid])  # greedy samples are copies
    mixed, used = test.of_schedule(schedule), [at for at in np.argsort(-schedule, kind="stable") if schedule[at]]
    gain = None if used == [single] else test.difference(mixed - test.pass_at(k)[:, single], k)
    main = used[:2]
    pair = MixedPair(temperatures=sorted(grid[at] for at in main), verdict=_mixing(k, main, test)) if used[1:] else None
    return Schedule(k=k, samples=schedule.tolist(), proven_best=proven, pass_at_k=mixed.mean(), gain=gain, pair=pair)


def _mixing(k: int, pair: list[np.intp], test: Outcomes) -> str:
    """The two-temperature criterion: at each of the two alone, it pays to move one sample to the other."""
    if len(test.solved) < 2:
        return UNKNOWN
    one, other = np.eye(test.solved.shape[2], dtype=int)[pair]
    moves = [
        Mean.of(test.of_schedule((k - 1) * a + b) - test.of_schedule(k * a)) for a, b in [(one, other), (other, one)]
    ]
    return all_positive(moves)


def _turn(entropies: NDArray | None, test: Outcomes, grid: NDArray, chosen: dict[int, int]) -> Turn | NoTurn:
    """What each choice gives up is measured against the test split's own best, which only hindsight can know."""
    warm = grid > 0
    if entropies is None:
        return NoTurn(unavailable="TURN is unavailable: it needs `turn: true`, and a model whose logits can be read.")
    if warm.sum() < 3 or not (entropies[warm] > 0).all():
        return NoTurn(unavailable="TURN needs three temperatures above 0 at which the model is not certain.")
    temperature = turn_temperature(grid[warm], entropies[warm])
    nearest, rows = int(abs(grid - temperature - 1e-9).argmin()), []
    for k, ours in chosen.items():
        values = test.pass_at(k)
        top = int(values.mean(axis=0).argmax())
        lost = [None if at == top else test.difference(values[:, top] - values[:, at], k) for at in (ours, nearest)]
        rows.append(BesideTurn(k=k, ours=grid[ours], ours_gives_up=lost[0], turn_gives_up=lost[1]))
    return Turn(temperature=temperature, nearest=grid[nearest], entropies=entropies[warm].tolist(), rows=rows)
