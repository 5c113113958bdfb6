"""A report's main figures by name, and its frontiers as charts, for a tracker."""

from collections.abc import Iterator, Mapping, Sequence

from trl_coverage.core.intervals import Estimate
from trl_coverage.report.types import Chart, Table
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.analyses.frontier.figures import Named
from trl_coverage.studies.sweep.analyses.search.analysis import SearchAnalysis

from .runs import Run

Figures = dict[str, float | str]


def headline_figures(runs: Sequence[Run]) -> Figures:
    """Those of several runs come under each one's name."""
    return {f"{run.name}/" * (len(runs) > 1) + name: value for run in runs for name, value in _figures_of(run).items()}


def _figures_of(run: Run) -> Figures:
    figures = Figures()
    if run.sweep and (frontier := FrontierAnalysis().result_in(run.sweep)):
        search, settings = SearchAnalysis().result_in(run.sweep), run.sweep.recommended_settings
        if recommended := (search and search.winner) or frontier.headline:
            figures |= _with_intervals(recommended.figures)
        chosen = settings.as_json() if settings else {}
        figures |= {f"recommended_{name}": value for name, value in chosen.items() if value is not None}
    if run.calibration:
        figures |= {"tau": run.calibration.tau, **_with_intervals(run.calibration.methods[0].figures)}
    if run.comparison:
        figures |= _with_intervals({f"{each.name}/difference": each.difference for each in run.comparison.differences})
        figures |= {f"{name}/verdict": verdict for name, verdict in run.comparison.verdicts.items()}
    return figures


def _with_intervals(estimates: Mapping[str, Estimate | None]) -> Figures:
    return {
        name + ending: value
        for name, each in estimates.items()
        if each
        for ending, value in {"": each.value, "_low": each.low, "_high": each.high}.items()
    }


def frontier_charts(sweeps: Sequence[Named]) -> Iterator[Chart]:
    """Of those that compare with the first."""
    if not sweeps:
        return
    first = sweeps[0].frontier
    good, wide = first.axes
    rows = [
        [each.name, point.temperature, point.figures[good].value, point.figures[wide].value]
        for each in sweeps
        if each.frontier.comparison_key == first.comparison_key
        for point in each.frontier.points
    ]
    for x, y in [(good, wide), ("temperature", good), ("temperature", wide)]:
        yield Chart(Table(f"{y.capitalize()} by {x}", ["run", "temperature", good, wide], rows), x, y, by="run")
