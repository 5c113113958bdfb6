"""From one split's scores to figures with intervals."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...metrics.intervals import (
    Estimate,
    over_blocks,
    over_prompts,
    over_units,
    rate_over_blocks,
    t_interval,
    widened_bootstrap,
)
from ...metrics.precision_recall import f_beta
from ...reporting.tables import FIXED_FIGURES
from ...scoring.base import Scorer, Scores, recall_of
from ...scoring.table import figure_names

# One temperature's scores: for each block, by prompt id.
Blocks = Sequence[dict[str, Scores]]


def unit_values(blocks: Blocks, name: str) -> NDArray:
    """A score on each independent unit: the prompts of a single block, or else the blocks."""
    per_block = [[scores[name] for scores in table.values() if name in scores] for table in blocks]
    return np.array(per_block[0] if len(blocks) == 1 else [np.mean(values, axis=0) for values in per_block])


def figures_of(blocks: Blocks, scorer: Scorer, budget: int) -> dict[str, Any]:
    """Every figure with its interval, and the precision-recall curve with its band where the scorer has one."""
    shared = [name for name in figure_names(blocks[0]) if all(name in figure_names(table) for table in blocks)]
    figures = {name: asdict(_estimate(blocks, name, budget)) for name in shared}
    if not any("curve" in scores for scores in blocks[0].values()):
        return {"figures": figures, "curve": None}

    def curve_and_scores(mean: NDArray) -> NDArray:
        precision = scorer.curve(mean)
        return np.append(precision, [f_beta(precision, recall_of(precision), beta) for beta in (8, 1 / 8)])

    values = unit_values(blocks, "curve")
    if len(blocks) == 1:
        bounds = widened_bootstrap(values, curve_and_scores).clip(0, 1)
    else:
        bounds = np.array(t_interval(np.array([curve_and_scores(each) for each in values]))).clip(0, 1)
    if "f_8" not in figures:  # only a pooled curve exists
        figures |= {"pooled_f_8": asdict(Estimate(*bounds[:, -2])), "pooled_f_1_8": asdict(Estimate(*bounds[:, -1]))}
    value, low, high = bounds[:, :-2].tolist()
    return {
        "figures": figures,
        "curve": {"precision": value, "recall": recall_of(value).tolist(), "low": low, "high": high},
    }


def _estimate(blocks: Blocks, name: str, budget: int) -> Estimate:
    values, prompts = unit_values(blocks, name), len(blocks[0])
    if name == "pooled_density":
        return over_units(values, 0, np.inf)
    if len(blocks) == 1:
        return over_prompts(values)
    if name.startswith(FIXED_FIGURES):  # of the references alone, so the same in every block
        return Estimate(*map(float, t_interval(values)))
    if name == "recall" and "pass_at_1" in figure_names(blocks[0]):
        name = f"pass_at_{budget}"
    if name in ("precision", "cut_off", "pass_at_1"):
        return rate_over_blocks(values, prompts * budget, one_prompt=prompts == 1)
    if name.removeprefix("pass_at_").isdecimal():
        return pass_over_blocks(values, prompts, budget, int(name.removeprefix("pass_at_")))
    return over_blocks(values, prompts * budget) if values.any() else rate_over_blocks(values, prompts)


def pass_over_blocks(values: NDArray, prompts: int, n: int, k: int) -> Estimate:
    """Of pass@k from n samples a prompt, which is at least as sure as n // k separate tries of each."""
    return rate_over_blocks(values, prompts * (n // k), one_prompt=prompts == 1 and k in (1, n))
