"""A mean over training seeds and prompts, both of which would come out otherwise next time."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from trl_coverage.core.intervals import Estimate

POWER = 0.8  # with which more seeds or prompts should find the difference that was seen
MOST_SEEDS, MOST_TIMES_THE_UNITS = 100, 100


@dataclass(frozen=True)
class Crossed:
    """A table's mean, and the variances that come from its seeds, its units, and neither."""

    mean: float
    seeds: int
    units: int
    of_seeds: float
    of_units: float
    of_neither: float

    @classmethod
    def of(cls, table: NDArray) -> Self:
        """From [seeds, units], at least two of each."""
        (seeds, units), by_seed, by_unit = table.shape, table.mean(axis=1), table.mean(axis=0)
        rest = np.square(table - by_seed[:, None] - by_unit + table.mean()).sum() / (seeds - 1) / (units - 1)
        variances = by_seed.var(ddof=1) - rest / units, by_unit.var(ddof=1) - rest / seeds, rest
        return cls(float(table.mean()), seeds, units, *map(float, variances))

    def estimate(self, alpha: float = 0.05) -> Estimate:
        critical, error = self._critical_and_error(self.seeds, self.units, alpha)
        return Estimate(self.mean, self.mean - critical * error, self.mean + critical * error)

    def seeds_needed(self, alpha: float) -> int | None:
        """None where no likely number of seeds alone would do."""
        return next((n for n in range(self.seeds + 1, MOST_SEEDS + 1) if self._would_show(n, self.units, alpha)), None)

    def units_needed(self, alpha: float) -> int | None:
        more = (math.ceil(self.units * times) for times in np.geomspace(1.25, MOST_TIMES_THE_UNITS, 20))
        return next((n for n in more if self._would_show(self.seeds, n, alpha)), None)

    def _would_show(self, seeds: int, units: int, alpha: float) -> bool:
        critical, error = self._critical_and_error(seeds, units, alpha)
        return bool(abs(self.mean) > (critical + stats.norm.ppf(POWER)) * error)

    def _critical_and_error(self, seeds: int, units: int, alpha: float) -> tuple[float, float]:
        """Cochran and Cox's critical value, which errs on the safe side with two or three seeds."""
        parts = np.array([(max(self.of_seeds, 0) + self.of_neither / units) / seeds, max(self.of_units, 0) / units])
        criticals = stats.t.ppf(1 - alpha / 2, [seeds - 1, units - 1])
        return float(np.average(criticals, weights=parts + 1e-300)), math.sqrt(parts.sum())
