"""The studies' figures. Lines are means over seeds."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from trl_coverage.report.plotting import COLOURS, MARKERS

from .tables import grouped


def _styles():
    return ({"color": colour, "marker": marker} for colour, marker in zip(cycle(COLOURS), cycle(MARKERS)))


def _with_legend(figure, axes):
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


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
