"""The figures that compare runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from .plotting import COLOURS, MARKERS, Picture, picture
from .results import Run
from .tables import headline_point, knows_temperature, temperature_text

Styled = Sequence[tuple[Run, dict[str, Any]]]


def draw_all(runs: Sequence[Run]) -> list[Picture]:
    styled = [(run, {"color": c, "marker": m}) for run, c, m in zip(runs, cycle(COLOURS), cycle(MARKERS))]
    return list(_pictures(styled))


def _pictures(styled: Styled) -> Iterator[Picture]:
    keys = [run.sweep["comparison_key"] for run, _ in styled if run.sweep]
    # On shared axes, sweeps that measure different things would invite a false comparison.
    if sweeps := [(run, style) for run, style in styled if run.sweep and run.sweep["comparison_key"] == keys[0]]:
        caption = "Each point is a temperature, with 95% intervals. The ring marks the recommended one."
        yield picture("frontier", f"The precision-recall frontier. {caption}", lambda: _frontier(sweeps))
    if known := [each for each in sweeps if knows_temperature(each[0].sweep or {})]:
        yield picture(
            "temperature", "The same figures against temperature, with 95% bands.", lambda: _against_temperature(known)
        )
    if curves := [each for each in sweeps if (headline_point(each[0].sweep or {}) or {}).get("curve")]:
        caption = "Precision-recall curves at the recommended temperature, with pointwise 95% bands."
        yield picture("curves", f"{caption} For reference texts they are pooled over prompts.", lambda: _curves(curves))
    if drifting := _by_set(styled, Run.drift_sets):
        panels = {
            "drift/chosen": "Chosen reward",
            "drift/rejected": "Rejected reward",
            "drift/chosen_below_zero": "Share of chosen below zero",
        }
        yield picture(
            "drift", "Implicit rewards on each run's fixed probe of pairs.", lambda: _against_steps(drifting, panels)
        )
    if measured := _by_set(styled, Run.coverage_sets):
        panels = {"eval_precision": "Precision", "eval_recall": "Recall"}
        yield picture("training", "Precision and recall during training.", lambda: _against_steps(measured, panels))


def _by_set(styled: Styled, sets_of: Callable[[Run], list[Run]]) -> Styled:
    """A run keeps its colour, and its sets differ by line and marker."""
    return [
        (each, style | {"linestyle": line} | ({"marker": marker} if line != "-" else {}))
        for run, style in styled
        for each, line, marker in zip(sets_of(run), cycle(["-", "--", ":", "-."]), cycle(MARKERS))
    ]


def _bounds(sweep: Any, name: str) -> NDArray:
    """[3, T] value, low and high, in percent."""
    return 100 * np.array(
        [[point["figures"][name][key] for point in sweep["points"]] for key in ("value", "low", "high")]
    )


def _temperatures(sweep: Any) -> list[float]:
    return [point["temperature"] for point in sweep["points"]]


def _frontier(sweeps: Styled) -> Figure:
    figure = Figure(figsize=(6.4, 4.4))
    axes, first = figure.subplots(), sweeps[0][0].sweep or {}
    for run, style in sweeps:
        sweep: Any = run.sweep
        x, y = _bounds(sweep, "recall"), _bounds(sweep, "precision")
        axes.errorbar(
            x[0], y[0], xerr=abs(x[1:] - x[0]), yerr=abs(y[1:] - y[0]), fmt="none", alpha=0.3, ecolor=style["color"]
        )
        axes.plot(x[0], y[0], **style)
        for temperature, place in zip(_temperatures(sweep), zip(x[0], y[0], strict=True), strict=True):
            if temperature is not None and temperature == sweep["recommended_temperature"]:
                axes.plot(*place, "o", markersize=11, markerfacecolor="none", markeredgecolor=style["color"])
            if len(sweeps) == 1:  # with more, the labels would collide
                axes.annotate(
                    f"T = {temperature_text(temperature)}", place, (7, 7), textcoords="offset points", fontsize=8
                )
    guide: dict[str, Any] = {"color": "#555555", "linewidth": 1}
    note: dict[str, Any] = {"color": "#555555", "fontsize": 9, "textcoords": "offset points"}
    if ceiling := 100 * (first["recall_ceiling"] or 0):
        axes.axvline(ceiling, linestyle="--", **guide)
        along = axes.get_xaxis_transform()
        axes.annotate("recall ceiling", (ceiling, 0), (-12, 8), xycoords=along, rotation=90, **note)
    if floor := 100 * first["min_precision"]:
        axes.axhline(floor, linestyle=":", **guide)
        axes.annotate("precision floor", (0, floor), (6, -12), xycoords=axes.get_yaxis_transform(), **note)
    axes.set(xlabel=f"Recall at {first['budget']:,} samples (%)", ylabel="Precision (%)")
    axes.margins(x=0.08, y=0.08)
    ringed = [(run.sweep or {})["recommended_temperature"] for run, _ in sweeps]
    return _with_legend(figure, sweeps, ["" if at is None else f" (ring: T = {at:g})" for at in ringed])


def _against_temperature(sweeps: Styled) -> Figure:
    panels = {"precision": "Precision (%)", "recall": "Recall (%)", "cut_off": "Cut off by the length limit (%)"}
    known = [point["figures"] for run, _ in sweeps for point in (run.sweep or {})["points"]]
    panels = {name: title for name, title in panels.items() if all(name in figures for figures in known)}
    figure = Figure(figsize=(3.1 * len(panels), 3.2))
    for axes, (name, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for run, style in sweeps:
            value, low, high = _bounds(run.sweep, name)
            axes.plot(_temperatures(run.sweep), value, **style)
            axes.fill_between(_temperatures(run.sweep), low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.set(xlabel="Temperature", ylabel=title)
    return _with_legend(figure, sweeps)


def _curves(sweeps: Styled) -> Figure:
    figure = Figure(figsize=(4.6, 4.4))
    axes = figure.subplots()
    for run, style in sweeps:
        curve = {
            key: 100 * np.array(values) for key, values in (headline_point(run.sweep or {}) or {})["curve"].items()
        }
        axes.plot(curve["recall"], curve["precision"], **style, markevery=6)
        # Each point lies on a ray of fixed slope, and so do its bounds.
        slope = np.divide(
            curve["recall"], curve["precision"], out=np.zeros_like(curve["low"]), where=curve["precision"] > 0
        )
        outline = np.concatenate([curve["low"], curve["high"][::-1]])
        axes.fill(
            outline * np.concatenate([slope, slope[::-1]]), outline, color=style["color"], alpha=0.15, linewidth=0
        )
    axes.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 102), ylim=(0, 102))
    return _with_legend(figure, sweeps)


def _against_steps(runs: Styled, panels: Mapping[str, str]) -> Figure:
    figure = Figure(figsize=(3.1 * len(panels), 3.2))
    for axes, (key, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.axhline(0, color="black", linewidth=0.6)
        for run, style in runs:
            axes.plot(*zip(*run.series(key).items(), strict=True), **style)
        axes.set(xlabel="Step", ylabel=title)
    return _with_legend(figure, runs)


def _with_legend(figure: Figure, runs: Styled, suffixes: Sequence[str] = ()) -> Figure:
    handles = [Line2D([], [], **style) for _, style in runs]
    labels = [run.name + suffix for (run, _), suffix in zip(runs, suffixes or [""] * len(runs), strict=True)]
    per_row = max(int(figure.get_figwidth() / (0.065 * max(map(len, labels)) + 0.55)), 1)
    figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), per_row), columnspacing=1.2)
    return figure
