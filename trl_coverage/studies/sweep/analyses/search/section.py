"""A search's verdict, and what each lever adds."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trl_coverage.report.text import figure, shortened
from trl_coverage.report.types import SampleList, Section, Table
from trl_coverage.studies.sweep.analyses.frontier.cautions import cautions
from trl_coverage.studies.sweep.analyses.frontier.result import BY_REFERENCES, BY_VARIETY, Axes

from .kept_gain import NLL, SHARE_KEPT
from .result import KeptGain, Search, Trial

TALLIED = 5


def search_section(search: Search) -> Section:
    axes = BY_VARIETY if search.by_variety else BY_REFERENCES
    tables = [
        _levers(search, axes),
        *_answers(search),
        *_grid(search, axes),
        *([_kept_gain(search.kept_gain)] if search.kept_gain else []),
    ]
    samples = [
        SampleList(each.prompt, label, texts, None, is_open=False)
        for each in search.examples or ()
        for label, texts in (("The best temperature alone", each.before), ("Recommended", each.after))
    ]
    findings = [*_findings(search, axes)]
    return Section("beyond the temperature", findings, tables, samples=samples, headline=_verdict(search, axes))


def _verdict(search: Search, axes: Axes) -> str:
    wide, winner = axes.recall, search.winner
    if winner is None:
        found = "gains beyond noise over the best temperature" if search.meets_floor else "meets the floor"
        return f"No decoder, checkpoint or blend that can be recommended {found}."
    opening = f"Use {winner.settings.label}: {wide} {figure(wide, winner.figures[wide])}"
    if not search.meets_floor:
        return f"{opening}. No temperature alone meets the floor."
    gain = winner.change[wide]
    doubt = " The test split does not confirm that gain." * (gain.low <= 0)
    good, before = axes.precision, search.best_temperature.figures[axes.precision]
    price = f"Its {good} is {100 * winner.figures[good].value:.1f}, against {100 * before.value:.1f}."
    return f"{opening}, which is {figure(wide, gain, '+')} over the best temperature alone.{doubt} {price}"


def _findings(search: Search, axes: Axes) -> Iterator[str]:
    good, wide = axes
    if search.matched:
        nothing = f", so it only trades {good} for {wide}, as far as can be told" * (search.matched.low <= 0)
        gain = figure(wide, search.matched, "+")
        yield f"With {good} at the best temperature's level or above, it gains {gain}{nothing}."
    elif search.winner and search.meets_floor:
        yield f"At no temperature that was measured does it reach the best temperature's {good}."
    if winner := search.winner:
        yield from cautions(
            winner.figures, winner.settings.temperature, search.temperatures, search.min_precision, "setting"
        )
    trials = [search.best_temperature, *(each.alone for each in search.levers), *filter(None, [winner]), *search.grid]
    if unjudged := search.best_temperature.num_prompts - min(each.num_prompts for each in trials):
        yield f"The verifier gave None for up to {unjudged} more prompts of a setting, which its figures leave out."
    if search.stratified:
        added = figure(wide, search.stratified.change[wide], "+")
        yield f"Stratified sampling would add {added}. Ordinary servers cannot do it, so it is not recommended."
    if search.within_noise:
        yield f"{search.within_noise.settings.label} looked better on the selection split. More prompts would tell."
    if search.not_recommended:
        why = (
            f"it keeps under {SHARE_KEPT:.0%} of the run's gain"
            if search.kept_gain
            else "nothing here can show that it keeps the fine-tune. Set `min_precision`, or add references or pairs"
        )
        yield f"{search.not_recommended.settings.label} did better on the selection split, but {why}."
    yield f"The search of {search.num_settings} settings drew {search.cost:.1f} times the samples of a plain sweep."


def _row(name: str, trial: Trial, axes: Axes, compared: bool = True) -> list[str]:
    change = figure(axes.recall, trial.change[axes.recall], "+") if compared else ""
    return [name, trial.settings.label, *(figure(each, trial.figures[each]) for each in axes), change]


def _levers(search: Search, axes: Axes) -> Table:
    rows = [_row("temperature alone", search.best_temperature, axes, compared=False)]
    rows += [
        _row(f"{each.name} alone" + ", left out" * (not each.recommended), each.alone, axes) for each in search.levers
    ]
    marked = [len(rows)] if search.winner else []
    others = {
        "recommended": search.winner,
        "the same, stratified": search.stratified,
        "best found, within noise": search.within_noise,
        "not recommended": search.not_recommended,
    }
    if not search.winner:
        others["temperature, stratified"] = others.pop("the same, stratified")
    rows += [_row(name, trial, axes) for name, trial in others.items() if trial]
    caption = (
        "Each setting was chosen on the selection split, and its figures are of the test split. Gains are paired, with "
        "95% intervals, over the first row."
        + " The stratified gain is over the same setting."
        * bool(search.stratified)
    )
    return Table("What each lever adds", ["lever", "setting", *axes, f"gain in {axes.recall}"], rows, caption, marked)


def _answers(search: Search) -> Iterator[Table]:
    rows = [[shortened(each.prompt, 60), _tally(each.before), _tally(each.after)] for each in search.examples or ()]
    if rows:
        caption = f"The first test prompts, with up to {TALLIED} of their commonest samples."
        yield Table("Before and after", ["prompt", "the best temperature alone", "recommended"], rows, caption)


def _tally(texts: list[str]) -> str:
    counts = Counter(shortened(each, 30) or "(empty)" for each in texts)
    shown = [text + f" ({count} times)" * (count > 1) for text, count in counts.most_common(TALLIED)]
    return "; ".join(shown + [f"{len(counts) - TALLIED} more"] * (len(counts) > TALLIED))


def _grid(search: Search, axes: Axes) -> Iterator[Table]:
    if rows := [_row("", search.grid[at], axes)[1:] for at in search.best_of_grid]:
        caption = f"Each at the temperature where the selection split saw most {axes.recall}. sweep.json has every one."
        yield Table("Every model and decoder", ["setting", *axes, f"gain in {axes.recall}"], rows, caption)


def _kept_gain(kept: KeptGain) -> Table:
    name, shown = (
        ("NLL a token", "{:.3f}".format) if kept.kind == NLL else ("pairs ranked right", lambda x: f"{1 - x:.1%}")
    )
    rows = [] if kept.start is None else [["the start", "", shown(kept.start), ""]]
    rows += [
        [Path(row.checkpoint or "final").name, f"{row.blend:g}", shown(row.loss), "yes" if row.keeps_gain else "no"]
        for row in kept.models
    ]
    caption = f"On the selection split. A model may be recommended if it is no worse than {shown(kept.most)}."
    return Table("Which models keep the fine-tune", ["checkpoint", "blend", name, "kept"], rows, caption)
