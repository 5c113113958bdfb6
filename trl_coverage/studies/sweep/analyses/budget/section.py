"""Showing the best temperature for each budget."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from trl_coverage.core.intervals import Estimate
from trl_coverage.report.plotting import COLOURS, panels, picture
from trl_coverage.report.text import interval, percent
from trl_coverage.report.types import Section, Table

from .condition_tests import FAILS, HOLDS, UNKNOWN
from .result import Best, ByBudget, Conditions, Turn

MOST_RESPONSE_PANELS = 4
_CONDITIONS = {
    "response": "Harder tasks gain more from heat (m is nonincreasing)",
    "single_peaks": "Each budget's curve has a single peak",
    "nested_slopes": "The normalised slope never falls with k",
    "shape": "The shape that pass@k has if heat helps every task",
}
_VERDICTS = {
    HOLDS: "The theory's conditions hold on these tasks: the best temperature should not fall as the budget grows.",
    FAILS: "A condition of the theory fails on these tasks: a larger budget may not call for a higher temperature.",
    UNKNOWN: "There is too little data to say whether the theory's conditions hold on these tasks.",
}


def budget_section(study: ByBudget) -> Section:
    findings = [*_choices(study), _VERDICTS[study.conditions.verdict]]
    conditions = study.conditions
    tables = [_best(study), _conditions(conditions), _response(conditions), _kernel(study), _schedules(study)]
    if isinstance(study.turn, Turn):
        tables.append(_turn(study.turn))
    else:
        findings.append(study.turn.unavailable)
    caption = (
        "Above: pass@k on the test split, less the best at the same k. Below: the temperature chosen "
        "on the selection split, in a band of those that cannot be told apart from it."
    )
    pictures = [picture("budget", caption, lambda: _heat_map(study))]
    if conditions.response:
        caption = "How fast the log of a task's success chance rises with temperature, with 95% intervals."
        pictures.append(picture("response", caption, lambda: _response_figure(conditions)))
    alike = groupby(_rows(study), key=lambda row: row.temperature)
    choices = "; ".join(f"T = {t:g} at k = {', '.join(str(row.k) for row in rows)}" for t, rows in alike)
    shown, headline = [each for each in tables if each.rows], f"For pass@k, use {choices}."
    return Section("best temperature by budget", findings, shown, pictures, headline=headline)


def _rows(study: ByBudget) -> list[Best]:
    return [study.best[k - 1] for k in study.budgets]


def _span(chosen: Sequence[float], grid: Sequence[float]) -> str:
    runs = [list(run) for is_chosen, run in groupby(grid, lambda t: t in chosen) if is_chosen]
    return ", ".join(f"{run[0]:g} to {run[-1]:g}" if len(run) > 1 else f"{run[0]:g}" for run in runs)


def _choices(study: ByBudget) -> Iterator[str]:
    grid, rows = study.temperatures, _rows(study)
    if flat := [str(row.k) for row in rows if row.tied == grid]:
        yield f"At k = {', '.join(flat)} the temperatures from {_span(grid, grid)} cannot be told apart."
    if edge := [str(row.k) for row in rows if row.tied != grid and row.temperature == grid[-1]]:
        yield f"At k = {', '.join(edge)} the best temperature is the grid's highest. A better one may lie beyond."


def _best(study: ByBudget) -> Table:
    grid, rows = study.temperatures, []
    for row in _rows(study):
        at = grid.index(row.temperature)
        estimate = Estimate(*(values[at][row.k - 1] for _, values in study.pass_at_k))
        chosen = f"{row.temperature:g}"
        rows.append([str(row.k), chosen, _span(row.tied, grid) if len(row.tied) > 1 else "-", percent(estimate)])
    caption = (
        "Chosen on the selection split, and measured on the test split. Of temperatures that cannot be told apart, "
        "one with a far lower pass@1 is never chosen."
    )
    return Table("Best temperature for k samples", ["k", "best T", "cannot be told apart", "pass@k"], rows, caption)


def _conditions(conditions: Conditions) -> Table:
    at_each, rows = conditions.by_temperature, []
    for name, text in _CONDITIONS.items():
        grid, found = at_each.temperatures, getattr(at_each, name, [])
        where = {v: [t for t, each in zip(grid, found, strict=False) if each == v] for v in (FAILS, HOLDS)}
        places = "; ".join(f"{verdict} at {_span(at, grid)}" for verdict, at in where.items() if at)
        rows.append([text, conditions.verdicts.get(name, "-" if places else UNKNOWN), places or "-"])
    source = "the score identity" if conditions.slopes_from == "score" else "neighbouring temperatures"
    caption = (
        f"On all {conditions.num_tasks} tasks, with slopes from {source}. A condition fails on significant evidence "
        "against it. It holds when there is none, and some for it at most temperatures. The theory does not need "
        "the shape, which can refute that heat helps every task but never prove it."
    )
    return Table("The theory's conditions", ["condition", "verdict", "by temperature"], rows, caption)


def _response(conditions: Conditions) -> Table:
    cells = {(each.temperature, *each.band): Estimate(each.value, each.low, each.high) for each in conditions.response}
    bands = sorted({key[1:] for key in cells})
    rows = [
        [f"{t:g}", *(interval(cells.get((t, *band)), ".1f") for band in bands)]
        for t in sorted({key[0] for key in cells})
    ]
    caption = "m = E[p'] / E[p] per unit of temperature, among tasks with a like success chance p."
    return Table("Response to temperature", ["T", *(f"p {low:g} to {high:g}" for low, high in bands)], rows, caption)


def _kernel(study: ByBudget) -> Table:
    rows = []
    for row in study.kernel:
        shares = (f"{100 * share:.0f}" for share in (row.harder, row.within, row.easier))
        rows.append([str(row.k), f"{row.low:.2g} to {row.high:.2g}", *shares])
    caption = (
        "The slope of pass@k weighs tasks by Beta(2, k) in their success chance. Its middle 80%, and the percent of "
        "your tasks around it, by their observed share of successes at the best temperature."
    )
    return Table("Which tasks steer each budget", ["k", "success chance", "harder", "within", "easier"], rows, caption)


def _schedules(study: ByBudget) -> Table:
    rows = []
    for row in study.schedules:
        split = ", ".join(f"{n} at {t:g}" for n, t in zip(row.samples, study.temperatures, strict=True) if n)
        pair = row.pair and f"{row.pair.verdict} for {' and '.join(f'{t:g}' for t in row.pair.temperatures)}"
        doubt = "" if row.proven_best else " (not proven best)"
        rows.append([str(row.k), split + doubt, percent(row.gain, "+"), pair or "-"])
    caption = (
        "The best split of k samples on the selection split, and its gain over the best single temperature on the test "
        "split, in points. The last column tests whether a mix of its two main temperatures beats both."
    )
    return Table("Mixing temperatures", ["k", "samples at T", "gain", "two-temperature criterion"], rows, caption)


def _turn(turn: Turn) -> Table:
    rows = []
    for row in turn.rows:
        ours, theirs = (percent(lost, absent="0") for lost in (row.ours_gives_up, row.turn_gives_up))
        rows.append([str(row.k), f"{row.ours:g}", ours, f"{turn.nearest:g}", theirs])
    caption = (
        f"TURN picks T = {turn.temperature:g} from token entropy, without labels, and is scored at the nearest "
        "temperature of the grid. It was made for 0.1 to 1.4 in steps of 0.1. Each gives up these points of pass@k "
        "against the test split's own best temperature, which noise flatters."
    )
    return Table("Beside TURN", ["k", "our T", "ours gives up", "TURN's T", "TURN gives up"], rows, caption)


def _heat_map(study: ByBudget) -> Figure:
    (figure, (heat, best)), grid = panels(2, across=1), np.array(study.temperatures)
    values = 100 * np.array(study.pass_at_k.value)
    edges = np.arange(values.shape[1] + 1) + 0.5
    mesh = heat.pcolormesh(edges, np.arange(len(grid) + 1) - 0.5, values - values.max(axis=0), cmap="Blues", vmax=0)
    figure.colorbar(mesh, label="Points below the best")
    heat.set_yticks(range(len(grid)), [f"{t:g}" for t in grid])
    heat.grid(False)
    low, chosen, high = np.array([[row.tied[0], row.temperature, row.tied[-1]] for row in study.best]).T
    best.stairs(high, edges, baseline=low, fill=True, color=COLOURS[1], alpha=0.15)
    best.stairs(chosen, edges, baseline=None, color=COLOURS[1], linewidth=1.8)
    best.set_ylim(grid[0] - 0.05 * np.ptp(grid), grid[-1] + 0.05 * np.ptp(grid))
    for axes, name in [(heat, "Temperature"), (best, "Best temperature")]:
        axes.set(xscale="log", xlim=(0.8, edges[-1]), xlabel="Samples, k", ylabel=name)
        ticks = [k for k in 2 ** np.arange(0, 20, 1 + (values.shape[1] > 256)) if k <= values.shape[1]]
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.xaxis.set_minor_locator(NullLocator())
    return figure


def _response_figure(conditions: Conditions) -> Figure:
    grid = sorted({each.temperature for each in conditions.response})
    shown = [grid[at] for at in np.linspace(0, len(grid) - 1, min(len(grid), MOST_RESPONSE_PANELS)).round().astype(int)]
    figure, every = panels(len(shown))
    for axes, t in zip(every, shown, strict=True):
        axes.sharey(every[0])
        own = [each for each in conditions.response if each.temperature == t]
        middles, values = [np.mean(each.band) for each in own], [each.value for each in own]
        axes.axhline(0, color="black", linewidth=0.6)
        axes.errorbar(middles, values, [each.high - each.value for each in own], marker="o", color=COLOURS[1])
        axes.set(xlim=(0, 1), xlabel="Success chance", title=f"T = {t:g}")
    figure.supylabel("Response, m", fontsize="medium")
    return figure
