"""Several sweeps side by side. The first is the baseline."""

from collections.abc import Sequence

from trl_coverage.report.text import percent
from trl_coverage.report.types import Section, Table

from .figures import Named, frontier_pictures
from .matching import Match, default_precision, match_precision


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
    tables, matches = [_recommendations(sweeps)], []
    if len(sweeps) > 1 or precisions:
        frontiers = {each.name: each.frontier for each in alike}
        targets = precisions or [default_precision([*frontiers.values()])]
        matches = [row for target in targets for row in match_precision(frontiers, target)]
        tables.append(_matched(matches))
    return Section("", apart, tables, list(frontier_pictures(alike))), matches


def every_figure(sweeps: Sequence[Named]) -> Table | None:
    rows = [
        [each.name, point.temperature, name, figure.value, figure.low, figure.high]
        for each in sweeps
        for point in each.frontier.points
        for name, figure in point.figures.items()
    ]
    return Table("figures", ["run", "temperature", "figure", "value", "low", "high"], rows) if rows else None


def _recommendations(sweeps: Sequence[Named]) -> Table:
    rows = []
    for name, frontier, _ in sweeps:
        point, floor = frontier.headline, f"{100 * frontier.min_precision:g}" if frontier.min_precision else "none"
        figures = [percent(point.figures[each] if point else None) for each in ("precision", "recall")]
        rows.append([name, floor, point.label if point else "none", *figures])
    caption = "At or above the floor, precision is given up only for a clear gain in recall."
    return Table("Recommended temperature", ["run", "floor", "T", "precision", "recall"], rows, caption)


def _matched(matches: list[Match]) -> Table:
    rows = [
        [row.run, f"{100 * row.precision:.1f}", percent(row.recall, absent="not reached"), percent(row.difference, "+")]
        for row in matches
    ]
    caption = (
        "Each frontier is interpolated between temperatures. Differences are paired, in points, with 95% intervals. "
        "They cover sampling, but not the variation between training seeds."
    )
    header = ["run", "precision", "recall", f"difference from {matches[0].run}"]
    return Table("Recall at matched precision", header, rows, caption)
