"""A comparison's verdicts, and the runs behind them."""

import numpy as np

from trl_coverage.report.text import figure, label
from trl_coverage.report.types import Section, Table
from trl_coverage.studies.sweep.analyses.frontier.result import BY_REFERENCES, BY_VARIETY

from .result import Comparison, Difference

BY_VARIETY_MEANS = (
    "`sound` is the share of samples that are usable answers, and `distinct` counts their different meanings. "
    "Unless a verifier judges them, a fluent wrong answer counts too."
)


def comparison_section(found: Comparison) -> Section:
    (good, wide), first = BY_VARIETY if found.by_variety else BY_REFERENCES, found.variants[0]
    amount = "{:.1f}".format if found.by_variety else lambda share: f"{100 * share:.1f}"
    logged = [*dict.fromkeys(name for variant in found.variants for each in variant.seeds for name in each.logged)]
    means = {
        variant.name: [f"{np.mean([each.logged.get(name, np.nan) for each in variant.seeds]):.3g}" for name in logged]
        for variant in found.variants
    }
    rows = [[first.name, "to beat", "", "", "", "", *means[first.name]]] * bool(logged) + [
        [
            each.name,
            found.verdicts[each.name],
            f"{100 * each.precision:.1f}",
            amount(each.own),
            amount(each.first),
            figure(wide, each.difference, "+"),
            *means[each.name],
        ]
        for each in found.differences
    ]
    caption = (
        f"Means over {len(first.seeds)} seeds and {found.num_units} test {found.unit}s. The intervals are paired, "
        "allow for both, and hold together with 95% confidence."
    ) + " Accuracy and drift are those at the end of training, before any cure." * bool(logged)
    has_references = any(each.by_references is not None for variant in found.variants for each in variant.seeds)
    runs = [
        [
            variant.name,
            str(each.seed),
            each.settings.label if each.settings else "none",
            f"{100 * each.precision:.1f}",
            amount(each.recall),
            *["" if each.by_references is None else f"{100 * each.by_references:.1f}"] * has_references,
        ]
        for variant in found.variants
        for each in variant.seeds
    ]
    tables = [
        Table(
            f"{wide.capitalize()} at matched {good}",
            [found.key, "verdict", good, wide, f"that of {first.name}", "difference", *map(label, logged)],
            rows,
            caption,
        ),
        Table(
            "Each run",
            [found.key, "seed", "best setting", good, wide, *["precision"] * has_references],
            runs,
            "Each setting was chosen on the selection split, and its figures are of the test split."
            + " Precision is nearness to the prompt's reference, which a wrong answer on its topic can have too."
            * has_references,
        ),
    ]
    verdicts = "; ".join(
        f"{each.name}: {found.verdicts[each.name]}"
        + f", at {figure(wide, each.difference, '+')}" * bool(each.difference)
        for each in found.differences
    )
    findings = [BY_VARIETY_MEANS] * found.by_variety + [
        _what_it_would_take(found, each) for each in found.differences if found.verdicts[each.name] == "cannot tell"
    ]
    return Section(
        "comparison", findings, tables, headline=f"Against {first.name}, in {wide} at matched {good}. {verdicts}."
    )


def _what_it_would_take(found: Comparison, each: Difference) -> str:
    if each.difference is None:
        return f"{each.name}: a verdict needs two seeds and two test {found.unit}s at least."
    units = "held-out prompts" if found.unit == "prompt" else "blocks, for both splits,"
    ways = [f"{count:,} {what}" for count, what in ((each.seeds_needed, "seeds"), (each.units_needed, units)) if count]
    if not ways:
        return f"{each.name}: a difference this small would take more of both seeds and {units}, if there is one."
    only_seeds = f" More {found.unit}s alone would hardly do it." * (not each.units_needed)
    return (
        f"{each.name}: if the difference is as it seems, about {', or '.join(ways)} in all would show it.{only_seeds}"
    )
