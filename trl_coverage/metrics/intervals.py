"""95% intervals for a mean over prompts, or over independent blocks of samples."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

RESAMPLES = 2000
# With fewer prompts than this, or fewer of them that succeed or that fail, a bootstrap interval is too narrow.
ENOUGH_PROMPTS = 20
ENOUGH_OUTCOMES = 10


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def binomial_interval(share: float, trials: float) -> Estimate:
    """Clopper and Pearson's. For values anywhere in [0, 1] it errs on the wide side, since 0 or 1 varies most."""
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


def around(value: float, resampled: NDArray, units: int) -> Estimate:
    """A symmetric bootstrap interval, widened as Student's is for few units. Resamples without a value are left out.

    Resampling inflates a figure such as ECE, so the percentiles of the resamples can both lie above its value.
    """
    spread = abs(resampled[~np.isnan(resampled)] - value)
    widening = stats.t.ppf(0.975, units - 1) / stats.norm.ppf(0.975) * np.sqrt(units / (units - 1))
    margin = float(np.percentile(spread, 95) * widening)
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


def jackknife(values: NDArray, statistic: Callable[[NDArray], NDArray]) -> tuple[NDArray, NDArray, NDArray]:
    """As `bootstrap`, for the few units where that is too narrow. For a plain mean it is the t interval."""
    count, total = len(values), values.sum(axis=0)
    without_each = np.array([statistic((total - each) / (count - 1)) for each in values])
    value, margin = statistic(total / count), stats.t.ppf(0.975, count - 1) * without_each.std() * np.sqrt(count - 1)
    return value, value - margin, value + margin


def has_few_outcomes(values: NDArray) -> bool:
    """Of one value in [0, 1] per prompt."""
    fewest = min(int((values > 1e-9).sum()), int((values < 1 - 1e-9).sum()))
    return len(values) < ENOUGH_PROMPTS or fewest < ENOUGH_OUTCOMES


def over_prompts(values: NDArray, is_share: bool = True) -> Estimate:
    """The mean of one value per prompt."""
    if is_share and has_few_outcomes(values):
        return binomial_interval(float(values.mean()), len(values))
    return Estimate(*map(float, bootstrap(values)))


def over_blocks(values: NDArray, trials_per_block: int | None = None, is_share: bool = True) -> Estimate:
    """The mean of one value per block. Where it is a share of independent trials, say how many a block holds."""
    share = float(values.mean())
    if trials_per_block and min(share, 1 - share) * trials_per_block * len(values) < ENOUGH_OUTCOMES:
        return binomial_interval(share, trials_per_block * len(values))
    mean, low, high = map(float, t_interval(values))
    return Estimate(mean, max(low, 0.0), min(high, 1.0) if is_share else high)


def shares_over_prompts(values: NDArray) -> NDArray:
    """[3, ...] `over_prompts` for every column of `values` [prompts, ...] at once."""
    bounds = np.array(bootstrap(values))
    for place in np.ndindex(values.shape[1:]):
        if has_few_outcomes(values[:, *place]):
            bounds[:, *place] = astuple(binomial_interval(float(bounds[0, *place]), len(values)))
    return bounds.clip(0, 1)


def over_units(values: NDArray, least: float, most: float) -> Estimate:
    """The mean of two or more values that are not shares."""
    bounds = bootstrap(values) if len(values) >= ENOUGH_PROMPTS else t_interval(values)
    return Estimate(*np.clip(bounds, least, most).tolist())


def paired_difference(differences: NDArray, by_blocks: bool) -> Estimate:
    """Of two shares, from one difference per prompt or block."""
    if by_blocks:
        return Estimate(*np.clip(t_interval(differences), -1, 1).tolist())
    return widened_if_few(Estimate(*map(float, bootstrap(differences))), differences)


def widened_if_few(estimate: Estimate, per_prompt: NDArray, can_lose: bool = True) -> Estimate:
    """Where few prompts gain or lose, the interval reaches as far as the binomial bounds of both allow."""
    if not has_few_outcomes(abs(per_prompt)):
        return estimate
    gain, loss = (binomial_interval(float(each.clip(0, 1).mean()), len(each)) for each in (per_prompt, -per_prompt))
    low, high = gain.low - loss.high * can_lose, gain.high - loss.low
    return Estimate(estimate.value, min(estimate.low, low), max(estimate.high, high))
