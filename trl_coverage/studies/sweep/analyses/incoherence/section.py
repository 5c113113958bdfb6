"""Showing where a model's text starts to fall apart."""

from dataclasses import astuple

import numpy as np
from matplotlib.figure import Figure

from trl_coverage.report.plotting import COLOURS, panels, picture
from trl_coverage.report.text import interval, label, percent
from trl_coverage.report.types import Excerpt, Section, Table
from trl_coverage.sampling.reshape import AGGREGATES, BASELINES, FEATURES, SIGNAL

from .result import Incoherence, Ratings


def incoherence_section(study: Incoherence) -> Section:
    tables = [_by_temperature(study), _baselines(study), *(_ratings(study.ratings) if study.ratings else ())]
    caption = "Leakage and width against temperature, with 95% bands. Neither means anything without the other."
    worst = []
    for each in study.worst:
        about = f"T = {each.temperature:g}, p10 width {each.width_90_pre_p10:,.0f}, leakage {each.leakage:.0%}"
        worst.append(Excerpt(about, each.prompt, each.text))
    pictures = [picture("incoherence", caption, lambda: _figure(study))]
    return Section("incoherence signal", [study.verdict], tables, pictures, worst, "The worst samples")


def _by_temperature(study: Incoherence) -> Table:
    rows = [
        [
            f"{point.temperature:g}",
            percent(point.figures.get("leakage")),
            interval(point.figures.get("width_90_pre_mean"), ".0f"),
            f"{point.median_signal:.1f}",
            percent(point.figures["flagged"]),
        ]
        for point in study.points
    ]
    vocabulary = f"the top {study.reshape_top_k} logits" if study.reshape_top_k else "the whole vocabulary"
    caption = (
        f"Over {vocabulary}, on {study.num_prompts} prompts. Width counts the tokens that hold 90% of the mass "
        "before temperature; leakage is the percentage outside them after it. A response is flagged when the 10th "
        f"percentile of its widths is above {study.threshold:.3g}, four times its median at the coolest T. "
        f"The text falls apart where the flagged share rises by {100 * study.flagged_share:g} points, and stays so."
    )
    marked = {at for at, point in enumerate(study.points) if point.temperature == study.falls_apart_at}
    header = ["T", "leakage", "mean width", "median p10 width", "flagged"]
    return Table("Leakage and width", header, rows, caption, marked)


def _baselines(study: Incoherence) -> Table:
    rows = [[f"{p.temperature:g}", *(f"{p.means[name]:.3g}" for name in BASELINES)] for p in study.points]
    return Table("Baselines", ["T", *map(label, BASELINES)], rows, "Means over prompts.")


def _ratings(ratings: Ratings) -> list[Table]:
    found = ratings.spearman
    main = (SIGNAL, "retained_mass_90_mean", *BASELINES, "temperature")
    headline = [[label(name), interval(found[name], "+.2f")] for name in main]
    every = [[label(name), *(f"{found[f'{name}_{each}'].value:+.2f}" for each in AGGREGATES)] for name in FEATURES]
    caption = (
        f"Spearman's correlation with your ratings within a prompt, averaged over {ratings.num_prompts} prompts. A "
        "signal that does no better than the temperature itself says little about a single text."
    )
    return [
        Table("Agreement with your ratings", ["signal", "correlation"], headline, caption),
        Table(
            "Every feature's correlation", ["feature", *AGGREGATES], every, "The best of sixty is flattered by chance."
        ),
    ]


def _figure(study: Incoherence) -> Figure:
    shown = {
        "leakage": ("Leakage (%)", 100),
        SIGNAL: ("Mean p10 width (tokens)", 1),
        "flagged": ("Responses flagged (%)", 100),
    }
    figure, every = panels(len(shown))
    for axes, (name, (title, scale)) in zip(every, shown.items(), strict=True):
        points = [point for point in study.points if name in point.figures]
        grid = [point.temperature for point in points]
        value, low, high = scale * np.reshape([astuple(point.figures[name]) for point in points], (-1, 3)).T
        axes.plot(grid, value, marker="o", color=COLOURS[1])
        axes.fill_between(grid, low, high, color=COLOURS[1], alpha=0.15, linewidth=0)
        if study.falls_apart_at:
            axes.axvline(study.falls_apart_at, color=COLOURS[2], linestyle="--", linewidth=1)
        axes.set(xlabel="Temperature", ylabel=title)
        if name == SIGNAL and points:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
    return figure
