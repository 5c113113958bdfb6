"""The verdict on variety, and the samples behind it, grouped by meaning."""

from collections.abc import Iterator

from trl_coverage.report.text import figure, shortened
from trl_coverage.report.types import SampleList, Section, Table

from .result import BaselineFigures, Grouped, PromptVariety, VarietyFindings

PROMPT_CHARACTERS, ANSWER_CHARACTERS = 70, 50
SOUND_ENOUGH = 0.5  # of a baseline, whose junk counts for no variety


def variety_section(findings: VarietyFindings) -> Section:
    variety, baseline = findings.variety, findings.baseline
    about = [f"`sound` is {variety.sound}. `distinct` counts the meanings of the sound samples."]
    tables = [_worst(variety.worst, has_baseline=baseline is not None)]
    if baseline:
        about.append(f"Before is `{baseline.model}`, on the same prompts in the same format.")
        tables.insert(0, _baseline(baseline))
    samples = [each for prompt in variety.worst for each in _samples(prompt)]
    return Section("variety", about, tables, samples=samples, headline=_in_short(findings) + variety.verdict)


def _in_short(findings: VarietyFindings) -> str:
    if findings.baseline is None or findings.is_lost is None:
        return ""
    if findings.is_lost:
        return "The fine-tune lost variety. "
    if (sound := findings.baseline.figures["sound"].value) < SOUND_ENOUGH:
        return f"No loss of variety shows, but one could hide, since the baseline is only {sound:.0%} sound. "
    return "No loss of variety shows. "


def _baseline(baseline: BaselineFigures) -> Table:
    names = [name for name in ("distinct", "top_share", "sound", "precision", "recall") if name in baseline.figures]
    rows = [
        ["before", *(figure(name, baseline.figures[name]) for name in names)],
        ["change", *(figure(name, baseline.change.get(name), "+") for name in names)],
    ]
    return Table(f"The baseline at T = {baseline.temperature:g}", ["", *(n.replace("_", " ") for n in names)], rows)


def _worst(prompts: list[PromptVariety], has_baseline: bool) -> Table:
    rows = [
        [
            shortened(each.prompt, PROMPT_CHARACTERS),
            *(f"{side.distinct:.3g}" for side in (each.before, each.after) if side),
            shortened(each.after.meanings[0].texts[0], ANSWER_CHARACTERS) if each.after.meanings else "none is sound",
        ]
        for each in prompts
    ]
    title, sides = ("lost most", ["before", "after"]) if has_baseline else ("have least variety", ["distinct"])
    caption = "The extremes of many prompts are partly chance. The page has their samples, grouped by meaning."
    return Table(f"The prompts that {title}", ["prompt", *sides, "commonest answer"], rows, caption)


def _samples(prompt: PromptVariety) -> Iterator[SampleList]:
    sides = {"Before": prompt.before, "After": prompt.after} if prompt.before else {"Meanings": prompt.after}
    for name, side in sides.items():
        if side:
            yield _listed(prompt.prompt, name, side)


def _listed(prompt: str, label: str, side: Grouped) -> SampleList:
    groups = [*side.meanings, *[side.unsound] * bool(side.unsound.count)]
    texts = [f"{each.count} of: " + "\n    or: ".join(each.texts) for each in groups]
    return SampleList(prompt, label, texts, [each is not side.unsound for each in groups], is_open=True)
