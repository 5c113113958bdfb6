"""The figures that compare sweeps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from trl_coverage.core.intervals import Estimate
from trl_coverage.report.plotting import WIDTH, Style, panels, picture, with_legend
from trl_coverage.report.types import Picture

from .result import Curve, Frontier

_TITLES = {"precision": "Precision (%)", "recall": "Recall (%)", "sound": "Sound (%)", "distinct": "Different answers"}
_TITLES["cut_off"] = "Cut off (%)"
_LABEL_SIZE = np.array([0.13, 0.05])  # as shares of the axes
_STAR: Style = {"marker": "*", "markersize": 14, "linestyle": "none", "color": "#4D4D4D"}


class Named(NamedTuple):
    name: str
    frontier: Frontier
    style: Style
    cure: Mapping[str, Estimate] | None = None  # the figures of a search's winner


def frontier_pictures(sweeps: Sequence[Named]) -> Iterator[Picture]:
    caption = "Each point is a temperature, with 95% intervals. The ring marks the recommended one."
    yield picture("frontier", f"The {'-'.join(sweeps[0].frontier.axes)} frontier. {caption}", lambda: _frontier(sweeps))
    if known := [each for each in sweeps if each.frontier.knows_temperature]:
        caption = "The same figures against temperature, with 95% bands."
        yield picture("temperature", caption, lambda: _against_temperature(known))
    curves = [(name, point.curve, style) for name, each, style, _ in sweeps if (point := each.headline) and point.curve]
    if curves:
        caption = "Precision-recall curves at the recommended temperature, with pointwise 95% bands."
        yield picture("curves", f"{caption} For reference texts they are pooled over prompts.", lambda: _curves(curves))


def _bounds(sweep: Frontier, name: str) -> NDArray:
    return _scaled(name, [point.figures[name] for point in sweep.points])


def _scaled(name: str, estimates: Sequence[Estimate]) -> NDArray:
    """[3, estimates] value, low and high, in percent where it is a share."""
    return (1 if name == "distinct" else 100) * np.transpose([*map(astuple, estimates)])


def _frontier(sweeps: Sequence[Named]) -> Figure:
    figure = Figure(figsize=(WIDTH, 4.1))
    axes, first = figure.subplots(), sweeps[0].frontier
    for _, sweep, style, cure in sweeps:
        x, y = _bounds(sweep, first.axes.recall), _bounds(sweep, first.axes.precision)
        xerr, yerr = abs(x[1:] - x[0]), abs(y[1:] - y[0])
        axes.errorbar(x[0], y[0], xerr=xerr, yerr=yerr, fmt="none", alpha=0.3, ecolor=style["color"])
        axes.plot(x[0], y[0], **style)
        if cure:
            across, up = (_scaled(name, [cure[name]]) for name in reversed(first.axes))
            bars = {"xerr": abs(across[1:] - across[0]), "yerr": abs(up[1:] - up[0]), "elinewidth": 0.6}
            axes.errorbar(across[0], up[0], **bars, **_STAR | {"color": style["color"]})
        for point, place in zip(sweep.points, zip(x[0], y[0], strict=True), strict=True):
            if point is sweep.recommended:
                axes.plot(*place, "o", markersize=11, markerfacecolor="none", markeredgecolor=style["color"])
    guide: Style = {"color": "#555555", "linewidth": 1}
    note: Style = {"color": "#555555", "fontsize": 9, "textcoords": "offset points"}
    if (ceiling := 100 * (first.recall_ceiling or 0)) and not first.by_variety:
        axes.axvline(ceiling, linestyle="--", **guide)
        along = axes.get_xaxis_transform()
        axes.annotate("recall ceiling", (ceiling, 0), (-12, 8), xycoords=along, rotation=90, **note)
    if floor := 100 * first.floor_on_axis:
        axes.axhline(floor, linestyle=":", **guide)
        axes.annotate("precision floor", (0, floor), (6, -12), xycoords=axes.get_yaxis_transform(), **note)
    wide = "Different answers in {:,} samples" if first.by_variety else "Recall at {:,} samples (%)"
    axes.set(xlabel=wide.format(first.budget), ylabel=_TITLES[first.axes.precision])
    axes.margins(x=0.08, y=0.08)
    if len(sweeps) == 1:  # with more, the labels would collide
        _label_temperatures(axes, first)
    rings = [f" (ring: T = {ring.label})" if (ring := each.frontier.recommended) else "" for each in sweeps]
    lines = [(each.name + end, each.style) for each, end in zip(sweeps, rings, strict=True)]
    return with_legend(figure, lines + [("what the search recommends", _STAR)] * any(each.cure for each in sweeps))


def _label_temperatures(axes: Axes, sweep: Frontier) -> None:
    """All but those that would lie on the one before."""
    places = np.transpose([_bounds(sweep, name)[0] for name in reversed(sweep.axes)])
    spans, last = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1), np.full(2, np.inf)
    for point, place in zip(sweep.points, places, strict=True):
        if (abs(place - last) > _LABEL_SIZE * spans).any():
            axes.annotate(f"T = {point.label}", place, (8, 4), textcoords="offset points", fontsize=10)
            last = place


def _against_temperature(sweeps: Sequence[Named]) -> Figure:
    known = [point.figures for each in sweeps for point in each.frontier.points]
    shown = [name for name in (*sweeps[0].frontier.axes, "cut_off") if all(name in figures for figures in known)]
    figure, every = panels(len(shown))
    for axes, name in zip(every, shown, strict=True):
        for _, sweep, style, _ in sweeps:
            grid, (value, low, high) = np.array([point.temperature for point in sweep.points]), _bounds(sweep, name)
            axes.plot(grid, value, **style)
            axes.fill_between(grid, low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.set(xlabel="Temperature", ylabel=_TITLES[name])
    return with_legend(figure, [(each.name, each.style) for each in sweeps])


def _curves(curves: Sequence[tuple[str, Curve, Style]]) -> Figure:
    figure = Figure(figsize=(WIDTH, 4.1))
    axes = figure.subplots()
    for _, curve, style in curves:
        precision, recall, low, high = 100 * np.array([curve.precision, curve.recall, curve.low, curve.high])
        axes.plot(recall, precision, **style, markevery=6)
        # Each point lies on a ray of fixed slope, and so do its bounds.
        slope = np.divide(recall, precision, out=np.zeros_like(low), where=precision > 0)
        outline = np.r_[low, high[::-1]]
        axes.fill(outline * np.r_[slope, slope[::-1]], outline, color=style["color"], alpha=0.15, linewidth=0)
    axes.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 102), ylim=(0, 102))
    return with_legend(figure, [(name, style) for name, _, style in curves])
