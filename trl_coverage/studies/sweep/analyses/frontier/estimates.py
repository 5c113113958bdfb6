"""From one split's scores to figures with intervals."""

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.intervals import (
    Estimate,
    over_blocks,
    over_prompts,
    over_units,
    rate_over_blocks,
    t_interval,
    widened_bootstrap,
)
from trl_coverage.scoring.base import Scorer, recall_of
from trl_coverage.scoring.precision_recall import f_beta
from trl_coverage.scoring.table import figure_names
from trl_coverage.studies.sweep.types import Blocks

from .result import FIXED_FIGURES, Curve, Point


def unit_values(blocks: Blocks, name: str) -> NDArray:
    """A figure, or the `curve`, on each independent unit: the prompts of a single block, or else the blocks."""
    found = ([each.curve if name == "curve" else each.figures.get(name) for each in table.values()] for table in blocks)
    per_block = [np.array([value for value in values if value is not None]) for values in found]
    return per_block[0] if len(blocks) == 1 else np.array([values.mean(axis=0) for values in per_block])


def point_of(temperature: float | None, blocks: Blocks, scorer: Scorer, budget: int, independent: bool = True) -> Point:
    """Every figure with its interval, and the precision-recall curve with its band where the scorer has one."""
    shared = [name for name in figure_names(blocks[0]) if all(name in figure_names(table) for table in blocks)]
    figures = {name: estimate_of(blocks, name, budget, independent) for name in shared}
    if all(scores.curve is None for scores in blocks[0].values()):
        return Point(temperature=temperature, figures=figures, curve=None)

    def curve_and_scores(mean: NDArray) -> NDArray:
        precision = scorer.curve(mean)
        return np.append(precision, [f_beta(precision, recall_of(precision), beta) for beta in (8, 1 / 8)])

    values = unit_values(blocks, "curve")
    if len(blocks) == 1:
        bounds = widened_bootstrap(values, curve_and_scores).clip(0, 1)
    else:
        bounds = np.array(t_interval(np.array([curve_and_scores(each) for each in values]))).clip(0, 1)
    if "f_8" not in figures:  # only a pooled curve exists
        figures |= {"pooled_f_8": Estimate(*bounds[:, -2].tolist()), "pooled_f_1_8": Estimate(*bounds[:, -1].tolist())}
    value, low, high = bounds[:, :-2].tolist()
    curve = Curve(precision=value, recall=recall_of(value).tolist(), low=low, high=high)
    return Point(temperature=temperature, figures=figures, curve=curve)


def estimate_of(blocks: Blocks, name: str, budget: int, independent: bool = True) -> Estimate:
    """Unless the samples of a block are `independent`, only whole sets count as trials."""
    values, prompts = unit_values(blocks, name), len(blocks[0])
    if name == "pooled_density":
        return over_units(values, 0, np.inf)
    if name == "distinct":
        shares, trials = values / budget, prompts * (budget if independent else 1)
        return (over_prompts(shares) if len(blocks) == 1 else over_blocks(shares, trials)).times(budget)
    if len(blocks) == 1:
        return over_prompts(values)
    if name.startswith(FIXED_FIGURES):  # of the references alone, so the same in every block
        return Estimate(*map(float, t_interval(values)))
    if not independent:
        return over_blocks(values, prompts)
    if name == "recall" and "pass_at_1" in figure_names(blocks[0]):
        name = f"pass_at_{budget}"
    if name in ("precision", "cut_off", "empty", "pass_at_1", "sound"):
        return rate_over_blocks(values, prompts * budget, one_prompt=prompts == 1)
    if name.removeprefix("pass_at_").isdecimal():
        return pass_over_blocks(values, prompts, budget, int(name.removeprefix("pass_at_")))
    return over_blocks(values, prompts * budget) if values.any() else rate_over_blocks(values, prompts)


def change_of(before: Blocks, after: Blocks, name: str, budget: int, independent: bool = True) -> Estimate:
    """Paired, on the prompts that both have."""
    scale, shared = budget if name == "distinct" else 1, [each for each in after[0] if each in before[0]]
    old, new = (unit_values([{p: table[p] for p in shared} for table in side], name) for side in (before, after))
    is_pass_at_k = name == "recall" and "pass_at_1" in figure_names(after[0])  # which one prompt passes or fails
    shares, trials = (new - old) / scale, len(shared) * (budget if independent and not is_pass_at_k else 1)
    return (over_prompts(shares, -1) if len(after) == 1 else over_blocks(shares, trials, -1)).times(scale)


def pass_over_blocks(values: NDArray, prompts: int, n: int, k: int) -> Estimate:
    """Of pass@k from n samples a prompt, which is at least as sure as n // k separate tries of each."""
    return rate_over_blocks(values, prompts * (n // k), one_prompt=prompts == 1 and k in (1, n))
