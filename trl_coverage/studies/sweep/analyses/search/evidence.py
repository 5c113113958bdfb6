"""What a search has measured on the selection split, and what it may still spend. A cell is one setting on one unit."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from trl_coverage.studies.sweep.analyses.frontier.choice import FEWEST_TO_COMPARE, NEGLIGIBLE_GAP

from .smoothing import Belief, believe, likeness, noise_of
from .space import Space

FLOORED, PRECISION, RECALL = range(
    3
)  # the figures of a cell. The floor may be on another than the frontier's precision
Measure = Callable[[Sequence[tuple[int, int]]], NDArray]  # from settings and units to [cells, figures]
FALSE_GAINS = 0.05  # one-sided. benchmarks/cure counts how often a whole search then takes noise for a gain


class Evidence:
    def __init__(self, space: Space, plain: NDArray, measure: Measure, cells: float) -> None:
        """`plain` is [temperatures, units, figures]."""
        self.space, self.measure, self.cells_left, self.units = space, measure, cells, plain.shape[1]
        self.spent = 0
        self.values = np.full((len(space.settings), *plain.shape[1:]), np.nan)
        self.values[space.plain] = plain
        self.noise, self._alike = noise_of(plain), likeness(space.coordinates)

    def add(self, settings: Iterable[int], units: Iterable[int] | None = None) -> None:
        """By default on all units."""
        chosen = [*(range(self.units) if units is None else units)]
        if cells := [(int(s), int(u)) for s in settings for u in chosen if np.isnan(self.values[s, u, 0])]:
            self.values[tuple(np.transpose(cells))] = self.measure(cells)
            self.cells_left, self.spent = self.cells_left - len(cells), self.spent + len(cells)

    @property
    def lacking(self) -> NDArray:
        """[settings] the number of units that each was not measured on."""
        return np.isnan(self.values[:, :, 0]).sum(axis=1)

    def belief(self) -> Belief:
        return believe(self._alike, self.values)

    def mean(self, setting: int) -> NDArray:
        return self.values[setting].mean(axis=0)

    def clearly_beats(self, setting: int, other: int) -> bool:
        """In recall, by a paired test over all units."""
        if self.units < FEWEST_TO_COMPARE:
            return False
        gains = self.values[setting, :, RECALL] - self.values[other, :, RECALL]
        margin = stats.t.ppf(1 - FALSE_GAINS, self.units - 1) * gains.std(ddof=1) / np.sqrt(self.units)
        return bool(gains.mean() > max(margin, NEGLIGIBLE_GAP))
