"""The temperature is chosen on one split, and every figure comes from the other."""

from collections.abc import Iterator

from trl_coverage.data.prompts import fingerprint
from trl_coverage.report.types import Section
from trl_coverage.sampling.types import UNKNOWN_TEMPERATURE
from trl_coverage.scoring.base import Meanings
from trl_coverage.scoring.variety.figures import UNSOUND
from trl_coverage.studies.sweep.types import Scores, Sweep, TopLevelAnalysis

from .cautions import cautions
from .estimates import point_of
from .recommendation import Measured, advise
from .result import BY_VARIETY, Example, Frontier, Means, Point, PromptCounts, Scoring, Units
from .section import frontier_section

EXAMPLE_PROMPTS, EXAMPLE_SAMPLES = 3, 5
STRATIFIED_NOTE = (
    "The samples are stratified. An ordinary server draws independently, which gives this precision and less recall. "
    "Figures that need independent samples are left out."
)


class FrontierAnalysis(TopLevelAnalysis[Frontier]):
    key, kind, pictures = "points", Frontier, ("frontier", "temperature", "curves")

    def analyse(self, sweep: Sweep) -> Frontier | None:
        if (scores := sweep.scores) is None:
            return None
        scorer, design, test, config = scores.scorer, scores.design, scores.test, sweep.config
        independent = sweep.samples.are_independent
        named = [None if t == UNKNOWN_TEMPERATURE else t for t in sweep.samples.temperatures]
        points = [
            point_of(t, blocks, scorer, design.budget, independent)
            for t, blocks in zip(named, test.scores, strict=True)
        ]
        chosen_on, reported = Measured.of(scores.selection, scores), Measured.of(test, scores)
        advice = advise(sweep, scores)
        sweep.notes.extend([*advice.notes, *_cautions(points, advice.place, config.min_precision)])
        if scores.left_out:
            sweep.notes.append(f"The verifier gave None for {scores.left_out} prompts, which are left out.")
        sweep.notes.extend(scores.notes)
        sweep.notes.extend([] if independent else [STRATIFIED_NOTE])
        references = sorted((prompt.id, prompt.references_key()) for prompt in design.test.prompts)
        meanings, measured = scorer.describe(design.budget), [scorer.kind, scorer.settings]
        if variety := scores.variety if reported.axes is BY_VARIETY else None:
            meanings = Meanings(variety.soundness, f"the number of meanings among the sound samples of {design.budget}")
            measured.append(variety.settings)
        return Frontier(
            scoring=Scoring(kind=scorer.kind, **meanings._asdict()),
            by_variety=variety is not None,
            budget=design.budget,
            unit="block" if design.by_blocks else "prompt",
            num_prompts=PromptCounts(
                selection=len(scores.selection.prompts), test=len(test.prompts), left_out=scores.left_out
            ),
            num_blocks=len(test.blocks),
            comparison_key=fingerprint([*measured, design.budget, list(test.blocks), references]),
            min_precision=config.min_precision,
            recall_ceiling=config.recall_ceiling,
            recommended_temperature=None if advice.place is None else named[advice.place],
            selection=Means(precision=chosen_on.precision.mean(0).tolist(), recall=chosen_on.recall.mean(0).tolist()),
            points=points,
            units=Units(
                ids=list(test.blocks) if design.by_blocks else [prompt.id for prompt in test.prompts],
                precision=reported.precision.tolist(),
                recall=reported.recall.tolist(),
            ),
            examples=list(_examples(sweep, scores, points)),
        )

    def section(self, result: Frontier) -> Section:
        return frontier_section(result)


def _examples(sweep: Sweep, scores: Scores, points: list[Point]) -> Iterator[Example]:
    test = scores.test
    for prompt in test.prompts[:EXAMPLE_PROMPTS]:
        for t, point, blocks in zip(sweep.samples.temperatures, points, test.scores, strict=True):
            samples = sweep.samples.of(prompt, t, test.blocks[0], scores.design.budget)
            own = blocks[0][prompt.id]
            accepted = own.classes != UNSOUND if own.accepted is None and own.classes is not None else own.accepted
            yield Example(
                prompt=str(prompt),
                temperature=point.temperature,
                texts=[sample.text for sample in samples[:EXAMPLE_SAMPLES]],
                accepted=None if accepted is None else accepted[:EXAMPLE_SAMPLES].tolist(),
            )


def _cautions(points: list[Point], best: int | None, min_precision: float) -> Iterator[str]:
    if best is not None:
        grid = [each.temperature for each in points]
        yield from cautions(points[best].figures, grid[best], grid, min_precision, "temperature")
