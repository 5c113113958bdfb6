"""The studies' figures. Lines are means over seeds."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from trl_coverage.report.plotting import COLOURS, MARKERS
from trl_coverage.training.callbacks.reward_drift import DEFAULT_THRESHOLD

from .multiplication import BUDGET
from .tables import grouped, recall_by_budget

_PRECISION_LOSSES = ("trunc", "gold", "tailr", "dft")


def _styles():
    return ({"color": colour, "marker": marker} for colour, marker in zip(cycle(COLOURS), cycle(MARKERS)))


def _with_legend(figure, axes):
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def coverage(result):
    by_budget = "budgets" in result
    figure = Figure(figsize=(9 if by_budget else 6.4, 4))
    panels = figure.subplots(1, 1 + by_budget, squeeze=False)[0]
    shown = [name for name in result["methods"] if name not in _PRECISION_LOSSES]
    for name, style in zip(shown, _styles(), strict=False):
        x, y = (
            100 * np.mean([each[key] for each in result["methods"][name]["frontiers"]], axis=0)
            for key in ("recall", "precision")
        )
        panels[0].plot(x, y, label=name, **style)
        if by_budget:
            panels[1].plot(result["budgets"], recall_by_budget(result, name).mean(axis=0), **style)
    panels[0].set(xlabel="Recall (%)", ylabel="Precision (%)")
    if by_budget:
        ceilings, guide = (
            100 * np.mean(result["ceilings"], axis=0),
            {"color": "black", "linestyle": "--", "linewidth": 1},
        )
        panels[0].axvline(ceilings[result["budgets"].index(BUDGET)], label="ceiling", **guide)
        panels[0].set(xlabel=f"Recall at {BUDGET:,} samples (%)", ylim=(70, 101), xlim=(25, None))
        panels[1].plot(result["budgets"], ceilings, **guide)
        panels[1].set(xscale="log", xlabel="Samples", ylabel=f"Recall at {result['precision']:.0%} precision (%)")
        panels[1].xaxis.set_major_formatter("{x:,.0f}")
    return _with_legend(figure, panels[0])


def human_pairs(result):
    """Every seed. A ring marks where the alert fired."""
    by_beta = grouped([run for run in result["runs"] if "beta" in run], "beta")
    figure = Figure(figsize=(3.2 * len(by_beta), 3.3))
    panels = figure.subplots(1, len(by_beta))
    for axes, ((beta,), runs) in zip(panels, by_beta.items(), strict=True):
        for ((method,), seeds), style in zip(grouped(runs, "method").items(), _styles(), strict=False):
            for run in seeds:
                curve, label = dict(run["drift/chosen_per_token"]), method if run is seeds[0] else None
                axes.plot(curve.keys(), curve.values(), label=label, markersize=3, linewidth=1, **style)
                if step := run["alerted"]:
                    axes.plot(step, curve[step], "o", markersize=11, markerfacecolor="none", color=style["color"])
        axes.axhline(DEFAULT_THRESHOLD, color="black", linestyle=":", linewidth=1, label="alert threshold")
        axes.set(title=f"β = {beta:g}", xlabel="Step")
    panels[0].set_ylabel("Chosen log-ratio per token")
    return _with_legend(figure, panels[0])


def known_reward(result):
    figure = Figure(figsize=(11, 3.3))
    frontier, *scatters = figure.subplots(1, 4)
    for ((method,), runs), style, axes in zip(
        grouped(result["runs"], "method").items(), _styles(), scatters, strict=False
    ):
        by_beta = grouped(runs, "beta")
        means = [[np.mean([run[key] for run in seeds]) for key in ("kl", "reward")] for seeds in by_beta.values()]
        frontier.plot(*zip(*means, strict=True), label=method, **style)
        frontier.scatter(*([run[key] for run in runs] for key in ("kl", "reward")), s=8, alpha=0.4, **style)
        (beta,), (first, *_) = next(iter(by_beta.items()))
        true = np.array(first["held_out"]["true"])
        axes.scatter(true - true.mean(axis=1, keepdims=True), first["held_out"]["implicit"], s=6, alpha=0.6, **style)
        axes.axline((0, 0), slope=1, color="black", linestyle=":", linewidth=1)
        axes.set(
            title=f"β = {beta:g}",
            xlabel="True reward, centred",
            ylabel="Implicit reward",
            xlim=(-9, 9),
            ylim=(-9, 9),
        )
    frontier.axhline(result["start"]["reward"], color="black", linestyle="--", linewidth=1, label="the reference")
    frontier.set_xscale("log")
    frontier.xaxis.set_major_formatter("{x:g}")
    frontier.set(xlabel="KL from the reference (nats)", ylabel="True reward")
    return _with_legend(figure, frontier)
