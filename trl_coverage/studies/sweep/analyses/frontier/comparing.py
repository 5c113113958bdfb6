"""Several sweeps side by side. The first is the baseline."""

from collections.abc import Sequence

from trl_coverage.report.text import figure
from trl_coverage.report.types import Section, Table

from .figures import Named, frontier_pictures
from .matching import Match, default_precision, match_precision
from .result import Frontier


def compare_frontiers(sweeps: Sequence[Named], precisions: Sequence[float]) -> tuple[Section, list[Match]]:
    if not sweeps:
        return Section(""), []
    # On shared axes, sweeps that measure different things would invite a false comparison.
    alike = [each for each in sweeps if each.frontier.comparison_key == sweeps[0].frontier.comparison_key]
    apart = [
        f"{each.name} does not compare with {sweeps[0].name}, and is left out of the figures: their prompts, "
        "references, scoring or sample counts differ."
        for each in sweeps
        if each not in alike
    ]
    kinds = dict.fromkeys(each.frontier.axes for each in sweeps)
    tables, matches = [_recommendations([each for each in sweeps if each.frontier.axes == axes]) for axes in kinds], []
    if len(sweeps) > 1 or precisions:
        frontiers = {each.name: each.frontier for each in alike}
        targets = precisions or [default_precision([*frontiers.values()])]
        matches = [row for target in targets for row in match_precision(frontiers, target)]
        tables.append(_matched(matches, sweeps[0].frontier))
    return Section("", apart, tables, list(frontier_pictures(alike))), matches


def every_figure(sweeps: Sequence[Named]) -> Table | None:
    rows = [
        [each.name, point.temperature, name, found.value, found.low, found.high]
        for each in sweeps
        for point in each.frontier.points
        for name, found in point.figures.items()
    ]
    return Table("figures", ["run", "temperature", "figure", "value", "low", "high"], rows) if rows else None


def _recommendations(sweeps: Sequence[Named]) -> Table:
    rows, axes = [], sweeps[0].frontier.axes
    for name, frontier, *_ in sweeps:
        point, floor = frontier.headline, f"{100 * frontier.min_precision:g}" if frontier.min_precision else "none"
        figures = [figure(each, point.figures[each] if point else None) for each in axes]
        rows.append([name, floor, point.label if point else "none", *figures])
    caption = f"At or above the floor, {axes.precision} is given up only for a clear gain in {axes.recall}."
    title = "Recommended temperature" + ", by variety" * sweeps[0].frontier.by_variety
    return Table(title, ["run", "floor", "T", *axes], rows, caption)


def _matched(matches: list[Match], first: Frontier) -> Table:
    (good, wide), scale = first.axes, first.axes.scale(first.budget)
    rows = [
        [
            row.run,
            f"{100 * row.precision:.1f}",
            figure(wide, row.recall.times(scale)) if row.recall else "not reached",
            figure(wide, row.difference and row.difference.times(scale), "+"),
        ]
        for row in matches
    ]
    caption = (
        "Each frontier is interpolated between temperatures. Differences are paired, with 95% intervals. "
        "They cover sampling, but not the variation between training seeds."
    )
    header = ["run", good, wide, f"difference from {matches[0].run}"]
    return Table(f"{wide.capitalize()} at matched {good}", header, rows, caption)
