"""One sweep's figures at each temperature, and some of its samples."""

from collections.abc import Iterator

from trl_coverage.report.text import figure, label, percent
from trl_coverage.report.types import SampleList, Section, Table

from .result import FIXED_FIGURES, Frontier

_MAIN = ("precision", "recall", "distinct", "top_share", "sound", "cut_off", "empty")


def frontier_section(frontier: Frontier) -> Section:
    labels, chosen = {point.temperature: point.label for point in frontier.points}, frontier.recommended_temperature
    samples = [
        SampleList(
            each.prompt, f"T = {labels[each.temperature]}", each.texts, each.accepted, each.temperature == chosen
        )
        for each in frontier.examples
    ]
    return Section("by temperature", tables=list(_by_temperature(frontier)), samples=samples)


def method(frontier: Frontier) -> str:
    """How a sweep's figures were made, in a few sentences."""
    scoring, prompts, blocks = frontier.scoring, frontier.num_prompts, frontier.num_blocks
    if frontier.unit == "block":
        source = "one prompt" if prompts.test == 1 else f"each of {prompts.test} prompts"
        split = f"{blocks} blocks of {frontier.budget} samples from {source}, with 95% intervals over blocks"
        other = f"{blocks} other blocks"
    else:
        split = f"{prompts.test} prompts with {frontier.budget} samples each, with 95% intervals over prompts"
        other = f"{prompts.selection} other prompts"
    good, wide = frontier.axes
    kind = "percentages, but for `distinct`," if "distinct" in frontier.points[0].figures else "percentages"
    return (
        f"{good.capitalize()} is {scoring.precision}; {wide} is {scoring.recall}. Figures are {kind} on {split}."
        + f" The temperature was chosen on {other}." * (frontier.recommended is not None)
    )


def _by_temperature(frontier: Frontier) -> Iterator[Table]:
    """The main figures first, then the others, four to a table."""
    points = frontier.points
    names = list(dict.fromkeys(name for point in points for name in point.figures))
    if "empty" in names and not any(point.figures["empty"].value for point in points):
        names.remove("empty")
    fixed = [name for name in names if name.startswith(FIXED_FIGURES)]
    others = [name for name in names if name not in (*_MAIN, *fixed)]
    groups = [[each for each in _MAIN if each in names], *(others[at : at + 4] for at in range(0, len(others), 4))]
    marked = {at for at, point in enumerate(points) if point is frontier.recommended}
    for group in groups:
        rows = [[point.label, *(figure(each, point.figures.get(each)) for each in group)] for point in points]
        yield Table("", ["T", *map(label, group)], rows, method(frontier) if group is groups[0] else "", marked)
    if fixed:
        yield Table("", list(map(label, fixed)), [[percent(points[0].figures.get(each)) for each in fixed]])
