"""95% intervals for a mean over prompts, or over independent blocks of samples. See docs/explanation/intervals.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

RESAMPLES = 2000
# With fewer prompts than this, or fewer of them that succeed or that fail, a bootstrap interval is too narrow.
ENOUGH_PROMPTS = 20
ENOUGH_OUTCOMES = 10
# So many prompts that show a spread halve the doubt about those not seen. benchmarks/intervals.py checks the choice.
HALVES_DOUBT = 8


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def covering(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value, min(self.low, other.low), max(self.high, other.high))

    def times(self, factor: float) -> "Estimate":
        return Estimate(factor * self.value, factor * self.low, factor * self.high)

    def within(self, least: float, most: float) -> "Estimate":
        return Estimate(*np.clip([self.value, self.low, self.high], least, most).tolist())


def binomial_interval(share: float, trials: float) -> Estimate:
    """Clopper and Pearson's."""
    successes, failures = share * trials, (1 - share) * trials
    low = stats.beta.ppf(0.025, successes, failures + 1) if successes > 1e-9 else 0.0
    high = stats.beta.ppf(0.975, successes + 1, failures) if failures > 1e-9 else 1.0
    return Estimate(share, float(low), float(high))


def t_interval(values: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Mean, low and high along the first axis."""
    mean = values.mean(axis=0)
    margin = stats.t.ppf(0.975, len(values) - 1) * values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return mean, mean - margin, mean + margin


def resample_counts(count: int) -> Iterator[NDArray]:
    """[100, count] at a time: how often each resample holds each unit. The resamples are the same at every call."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // 100):
        picks = rng.integers(count, size=(100, count)) + count * np.arange(100)[:, None]
        yield np.bincount(picks.ravel(), minlength=100 * count).reshape(100, count).astype(np.float64)


def student_widening(units: int) -> float:
    """How much wider a t interval is than a bootstrap's over so many units."""
    return float(stats.t.ppf(0.975, units - 1) / stats.norm.ppf(0.975) * np.sqrt(units / (units - 1)))


def around(value: float, resampled: NDArray, units: int) -> Estimate:
    """A symmetric bootstrap interval, widened as Student's is for few units. Resamples without a value are left out.

    Resampling inflates a figure such as ECE, so the percentiles of the resamples can both lie above its value.
    """
    spread = abs(resampled[~np.isnan(resampled)] - value)
    margin = float(np.percentile(spread, 95) * student_widening(units))
    return Estimate(value, value - margin, value + margin)


def bootstrap(
    values: NDArray, statistic: Callable[[NDArray], NDArray] | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """Value, low and high of a function of the mean along the first axis."""
    flat, statistic = values.reshape(len(values), -1), statistic or np.asarray
    means = (mean for counts in resample_counts(len(values)) for mean in counts / len(values) @ flat)
    draws = [statistic(mean.reshape(values.shape[1:])) for mean in means]
    low, high = np.percentile(draws, [2.5, 97.5], axis=0)
    return statistic(values.mean(axis=0)), low, high


def widened_bootstrap(values: NDArray, statistic: Callable[[NDArray], NDArray]) -> NDArray:
    """[3, ...] `bootstrap`, widened as Student's interval is for few units."""
    bounds = np.array(bootstrap(values, statistic))
    return bounds[0] + (bounds - bounds[0]) * student_widening(max(len(values), 2))


def pseudo_values(values: NDArray, statistic: Callable[[NDArray], NDArray | float]) -> NDArray:
    """The jackknife's, one for each unit. Their mean is the statistic of the mean, and their spread gives its error."""
    count, total = len(values), values.sum(axis=0)
    without_each = np.array([statistic((total - each) / max(count - 1, 1)) for each in values])
    return statistic(total / count) - (count - 1) * (without_each - without_each.mean())


def jackknife(values: NDArray, statistic: Callable[[NDArray], NDArray]) -> tuple[NDArray, NDArray, NDArray]:
    """As `bootstrap`, for the few units where that is too narrow. For a plain mean it is the t interval."""
    return t_interval(pseudo_values(values, statistic))


def bounded_means(values: NDArray, least: float = 0) -> NDArray:
    """[3, ...] mean, low and high of `values` [prompts, ...] from `least` to 1.

    Each bound is a Bayesian bootstrap's, with one more prompt that stands for those not seen. Where all values are
    alike it is a whole prompt at the end of the range, which for 0 or 1 gives Clopper and Pearson's bound. The more
    prompts show a spread, the nearer it moves to the values seen, and the nearer its weight falls to a half.
    """
    # Equal shares show no spread. One gain on every prompt does: a difference that says nothing is 0, or whole.
    alike = stats.mode(values.round(9), axis=0).count
    if least < 0:
        alike = np.max([np.isclose(values, whole).sum(axis=0) for whole in (-1, 0, 1)], axis=0)
    doubt = HALVES_DOUBT / (HALVES_DOUBT + len(values) - alike)
    bounds = [values.mean(axis=0), -_upper_bound(-values, -least, doubt), _upper_bound(values, 1, doubt)]
    return np.clip(bounds, least, 1) + 0.0  # never -0.0


def _upper_bound(values: NDArray, most: float, doubt: NDArray) -> NDArray:
    """From the beta distribution with the bootstrap's mean and variance, which is exact for two distinct values."""
    lowest, highest, weight = values.min(axis=0), values.max(axis=0), (1 + doubt) / 2
    span = np.maximum(highest + doubt * (most - highest) - lowest, 1e-12)
    scaled, total = (values - lowest) / span, len(values) + weight
    mean, square = ((each.sum(axis=0) + weight) / total for each in (scaled, scaled**2))
    size = mean * (1 - mean) * (total + 1) / (square - mean**2) - 1
    return lowest + span * stats.beta.ppf(0.975, mean * size, (1 - mean) * size)


def over_prompts(values: NDArray, least: float = 0) -> Estimate:
    """The mean of one value per prompt: a share, or with `least` at -1 a difference of two."""
    return Estimate(*bounded_means(values, least).tolist())


def unseen_in_blocks(value: float, blocks: int, trials_per_block: int) -> Estimate:
    """Blocks that all agree leave room for a trial that often comes out the other way."""
    margin = binomial_interval(0, blocks).high / trials_per_block
    return Estimate(value, value - margin, value + margin)


def over_blocks(values: NDArray, trials_per_block: int, least: float = 0) -> Estimate:
    """As `over_prompts`, of one value per block, which so many independent trials decide."""
    found = Estimate(*map(float, t_interval(values)))
    return found.covering(unseen_in_blocks(found.value, len(values), trials_per_block)).within(least, 1)


def rate_over_blocks(values: NDArray, trials_per_block: int, one_prompt: bool = False) -> Estimate:
    """Of the share of each block's trials that succeed. Those of one prompt have one chance, so they are binomial."""
    share, trials = float(values.mean()), trials_per_block * len(values)
    if one_prompt or min(share, 1 - share) * trials < ENOUGH_OUTCOMES:
        return binomial_interval(share, trials)
    return over_blocks(values, trials_per_block)


def over_units(values: NDArray, least: float, most: float) -> Estimate:
    """The mean of values that are not shares."""
    bounds = t_interval(values) if 1 < len(values) < ENOUGH_PROMPTS else bootstrap(values)
    return Estimate(*map(float, bounds)).within(least, most)
