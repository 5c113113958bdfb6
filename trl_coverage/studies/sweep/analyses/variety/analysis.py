"""The verdict on variety, the baseline's figures, and the prompts that lost most."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from trl_coverage.data.prompts import Prompt
from trl_coverage.report.types import Section
from trl_coverage.sampling.types import UNKNOWN_TEMPERATURE
from trl_coverage.scoring.base import PromptScores
from trl_coverage.scoring.variety.figures import UNSOUND, VARIETY_FIGURES
from trl_coverage.studies.sweep.analyses.frontier.estimates import change_of, estimate_of, point_of, unit_values
from trl_coverage.studies.sweep.types import Baseline, Samples, Scores, Sweep, TopLevelAnalysis

from .result import BaselineFigures, Grouped, Meaning, PromptFigures, PromptVariety, Variety, VarietyFindings
from .section import variety_section
from .verdict import Setting, verdict

SHOWN_PROMPTS, SHOWN_MEANINGS, SHOWN_WORDINGS = 5, 12, 3


class VarietyAnalysis(TopLevelAnalysis[VarietyFindings]):
    key, kind = "variety", VarietyFindings

    def analyse(self, sweep: Sweep) -> VarietyFindings | None:
        if (scores := sweep.scores) is None or scores.variety is None:
            return None
        grid, budget, start = sweep.samples.temperatures, scores.design.budget, sweep.baseline
        at = sweep.samples.as_trained
        after = _Side(sweep.samples, scores, at)
        before = _Side(start.samples, start.scores, 0) if start and start.scores else None
        figures = _baseline_figures(start, scores, at) if start else None
        settings = [
            Setting(
                None if t == UNKNOWN_TEMPERATURE else t,
                estimate_of(reported, "distinct", budget, sweep.samples.are_independent),
                float(unit_values(reported, "sound").mean()),
                *(float(unit_values(chosen_on, name).mean()) for name in ("distinct", "sound")),
            )
            for t, chosen_on, reported in zip(grid, scores.selection.scores, scores.test.scores, strict=True)
        ]
        rows = {}
        for prompt in sweep.prompts:
            old, new = before.means(prompt) if before else None, after.means(prompt)
            if new and (before is None or old):
                rows[prompt.id] = PromptFigures(prompt=str(prompt), before=old, after=new)
        ranked = sorted((each for each in sweep.prompts if each.id in rows), key=lambda each: _loss(rows[each.id]))
        variety = Variety(
            verdict=verdict(settings, at, budget, figures),
            temperature=settings[at].temperature,
            sound=scores.variety.soundness,
            worst=[
                PromptVariety(
                    prompt=str(each), before=before.grouped(each) if before else None, after=after.grouped(each)
                )
                for each in ranked[:SHOWN_PROMPTS]
            ],
            prompts=[rows[each.id] for each in ranked],
        )
        return VarietyFindings(variety=variety, baseline=figures)

    def section(self, result: VarietyFindings) -> Section:
        return variety_section(result)


@dataclass(frozen=True)
class _Side:
    """One model at one temperature."""

    samples: Samples
    scores: Scores
    at: int

    def of(self, prompt: Prompt) -> list[PromptScores]:
        """For each of its blocks, from block 0."""
        tables = (*self.scores.selection.scores[self.at], *self.scores.test.scores[self.at])
        return [table[prompt.id] for table in tables if prompt.id in table]

    def means(self, prompt: Prompt) -> dict[str, float]:
        blocks = [each.figures for each in self.of(prompt)]
        found = {name: [each[name] for each in blocks if name in each] for name in VARIETY_FIGURES}
        return {name: float(np.mean(values)) for name, values in found.items() if values}

    def grouped(self, prompt: Prompt) -> Grouped:
        classes, size = self.of(prompt)[0].classes, self.scores.design.budget
        assert classes is not None
        texts = [each.text.strip() for each in self.samples.of(prompt, self.samples.temperatures[self.at], 0, size)]
        numbers = range(min(classes.max() + 1, SHOWN_MEANINGS))
        unsound, *meanings = (_meaning([*compress(texts, classes == number)]) for number in (UNSOUND, *numbers))
        return Grouped(distinct=self.means(prompt)["distinct"], meanings=meanings, unsound=unsound)


def _meaning(texts: Sequence[str]) -> Meaning:
    return Meaning(count=len(texts), texts=[text for text, _ in Counter(sorted(texts)).most_common(SHOWN_WORDINGS)])


def _loss(row: PromptFigures) -> tuple[float, float]:
    """Lowest for the prompt to show first. With no baseline, one answer said often comes before junk."""
    if row.before:
        return row.after["distinct"] - row.before["distinct"], -row.after["sound"]
    return -row.after["sound"] / max(row.after["distinct"], 1), 0


def _baseline_figures(baseline: Baseline, scores: Scores, at: int) -> BaselineFigures:
    assert baseline.scores is not None
    temperature, budget, before = baseline.samples.temperatures[0], scores.design.budget, baseline.scores.test.scores[0]
    independent = baseline.samples.are_independent
    change = {
        name: change_of(before, scores.test.scores[at], name, budget, independent) for name in ("distinct", "sound")
    }
    figures = point_of(temperature, before, scores.scorer, budget, independent).figures
    return BaselineFigures(model=baseline.name, temperature=temperature, figures=figures, change=change)
