"""What a report's runs come to, in a few sentences."""

from collections.abc import Iterator, Mapping, Sequence

from trl_coverage.report.text import figure
from trl_coverage.report.types import Section
from trl_coverage.studies.sweep.analyses.drift.analysis import DriftAnalysis
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.analyses.frontier.matching import Match
from trl_coverage.studies.sweep.analyses.frontier.result import BY_REFERENCES, Frontier
from trl_coverage.studies.sweep.analyses.search.analysis import SearchAnalysis
from trl_coverage.studies.sweep.analyses.variety.analysis import VarietyAnalysis

from .runs import Run


def conclusions_of(run: Run, sections: Sequence[Section]) -> list[str]:
    """Its sections' headlines, and what no section says."""
    the_problem_first = sorted(sections, key=lambda each: each.title not in (VarietyAnalysis.key, DriftAnalysis.key))
    found = [each.headline for each in the_problem_first if each.headline]
    if run.sweep and (frontier := FrontierAnalysis().result_in(run.sweep)):
        search = SearchAnalysis().result_in(run.sweep)
        found += [] if search and search.winner else [_temperature(frontier)]
    elif run.sweep:
        found += [" ".join(each.findings[:1]) for each in sections if each.findings and not each.headline]
    return [*found, *_training(run)]


def differences(matches: Sequence[Match], first: Frontier) -> Iterator[str]:
    """Of each sweep from the first."""
    (good, wide), scale = first.axes, first.axes.scale(first.budget)
    for row in (each for each in matches if each.run != matches[0].run):
        level = f"At {row.precision:.0%} {good}"
        if row.difference is None:
            yield f"{level}, {row.run} and {matches[0].run} cannot be compared: one of them never reaches it."
            continue
        way = "more" if row.difference.low > 0 else "less" if row.difference.high < 0 else "no clearly different"
        link = "from" if way.endswith("different") else "than"
        amount = figure(wide, row.difference.times(scale), "+")
        yield f"{level}, {row.run} has {way} {wide} {link} {matches[0].run}: {amount}."


def _temperature(frontier: Frontier) -> str:
    if (point := frontier.headline) is None:
        return "No temperature is recommended. The notes say why."
    figures = " and ".join(f"{name} {figure(name, point.figures[name])}" for name in frontier.axes)
    return f"Use T = {point.label}: {figures}." if frontier.knows_temperature else f"These samples have {figures}."


def _training(run: Run) -> Iterator[str]:
    history = run.history
    for name in history.drift_sets():
        if series := history.series(f"drift/{name}chosen_per_token"):
            change, where = series[max(series)], f" of {name[:-1]}" * bool(name)
            yield f"The chosen answers{where} {'lost' if change < 0 else 'gained'} {abs(change):.2g} nats a token."
    for names, sets in ((("distinct", "sound"), history.variety_sets()), (BY_REFERENCES, history.coverage_sets())):
        for each in sets:
            moves = (_move(name, history.series(f"eval_{each}{name}")) for name in names)
            yield f"In training{f' on {each[:-1]}' * bool(each)}, {', and '.join(moves)}."


def _move(name: str, by_step: Mapping[int, float]) -> str:
    first, last = (format(by_step[at], ".1f" if name == "distinct" else ".0%") for at in (min(by_step), max(by_step)))
    return f"{name} went from {first} to {last}" if len(by_step) > 1 else f"{name} was {last}"
