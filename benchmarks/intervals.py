"""How often the 95% intervals cover the truth, and how wide they are: the tables of docs/explanation/intervals.md.

python benchmarks/intervals.py --trials 1000
"""

import argparse
from dataclasses import astuple
from functools import cache

import numpy as np

from trl_coverage.core import intervals
from trl_coverage.core.intervals import ENOUGH_OUTCOMES, ENOUGH_PROMPTS, Estimate, binomial_interval

PROMPTS, BLOCKS, SAMPLES = (5, 10, 20, 50, 200), 5, 16
# Each draws one value per prompt.
SHARES = {
    "Close to 7%": lambda rng, n: rng.beta(7, 93, n),
    "Bell-shaped": lambda rng, n: rng.beta(2, 3, n),
    "Skewed, mean 7%": lambda rng, n: rng.beta(0.3, 4, n),
    "Three in four at 0, mean 7%": lambda rng, n: (rng.random(n) < 0.25) * rng.beta(2, 5, n),
    "Share of 16 samples, U-shaped": lambda rng, n: rng.binomial(SAMPLES, rng.beta(0.2, 0.5, n)) / SAMPLES,
    "0 or 1, mean 10%": lambda rng, n: 1.0 * (rng.random(n) < 0.1),
    "0 or 1, mean 50%": lambda rng, n: 1.0 * (rng.random(n) < 0.5),
    "All 0.5, but a tenth at 1": lambda rng, n: np.where(rng.random(n) < 0.1, 1, 0.5),
    "Close to 7%, but a twentieth at 1": lambda rng, n: np.where(rng.random(n) < 0.05, 1, rng.beta(7, 93, n)),
}
DIFFERENCES = {
    "Difference, small": lambda rng, n: rng.normal(0.03, 0.1, n),
    "Difference, mostly 0": lambda rng, n: (rng.random(n) < 0.3) * (rng.beta(2, 2, n) - 0.3),
    "Difference of -1, 0 or 1": lambda rng, n: rng.choice([-1.0, 0, 1], n, p=[0.05, 0.8, 0.15]),
}
# Each prompt's chance of success, and how many trials of it a block holds.
CHANCES = {
    "Precision of one prompt": ([0.7], SAMPLES),
    "Precision of ten prompts": (np.linspace(0.05, 0.95, 10), SAMPLES),
    "Precision near 100%": ([0.995] * 10, SAMPLES),
    "pass@16 of ten prompts": (np.linspace(0.05, 0.95, 10), 1),
    "pass@16, one prompt in doubt": ([0] * 4 + [1] * 5 + [0.2], 1),
}


@cache
def resampling_weights(count):
    return np.concatenate([*intervals.resample_counts(count)]) / count


def plain_over_prompts(values, least):
    """The usual method: a percentile bootstrap, and binomial bounds where prompts or outcomes are few."""
    sizes = abs(values)
    few = len(values) < ENOUGH_PROMPTS or min((sizes > 0).sum(), (sizes < 1).sum()) < ENOUGH_OUTCOMES
    gain, loss = (binomial_interval(each.clip(0, 1).mean(), len(values)) for each in (values, -values))
    if few and not least:
        return gain
    found = Estimate(values.mean(), *np.percentile(resampling_weights(len(values)) @ values, [2.5, 97.5]))
    return found.covering(Estimate(0, gain.low - loss.high, gain.high - loss.low)) if few else found


def plain_over_blocks(values, trials):
    if min(values.mean(), 1 - values.mean()) * trials * len(values) < ENOUGH_OUTCOMES:
        return binomial_interval(values.mean(), trials * len(values))
    return Estimate(*intervals.t_interval(values)).within(0, 1)


def coverage_and_width(estimates, truth):
    _, low, high = np.transpose([astuple(each) for each in estimates])
    return f"{100 * np.mean((low <= truth + 1e-12) & (truth - 1e-12 <= high)):.0f} / {100 * np.mean(high - low):.1f}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(trials):
    rng = np.random.default_rng(0)
    row("Values", "Method", *(f"{n} prompts" for n in PROMPTS))
    row(*["---"] * (2 + len(PROMPTS)))
    for name, draw in (SHARES | DIFFERENCES).items():
        least, truth = -(name in DIFFERENCES), draw(rng, 10**6).mean()
        drawn = [draw(rng, (trials, n)) for n in PROMPTS]
        ours = [[Estimate(*each) for each in intervals.bounded_means(sets.T, least).T] for sets in drawn]
        plain = [[plain_over_prompts(each, least) for each in sets] for sets in drawn]
        row(name, "ours", *(coverage_and_width(found, truth) for found in ours))
        row("", "plain", *(coverage_and_width(found, truth) for found in plain))
    print()
    row(f"Over {BLOCKS} blocks", "Ours", "Plain")
    row(*["---"] * 3)
    for name, (chances, each) in CHANCES.items():
        sets, count = (
            rng.binomial(each, chances, (trials, BLOCKS, len(chances))).mean(axis=2) / each,
            each * len(chances),
        )
        ours = [intervals.rate_over_blocks(values, count, one_prompt=len(chances) == 1) for values in sets]
        plain = [plain_over_blocks(values, count) for values in sets]
        row(name, *(coverage_and_width(found, np.mean(chances)) for found in (ours, plain)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    main(parser.parse_args().trials)
