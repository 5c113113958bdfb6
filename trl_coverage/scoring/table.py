"""Scoring one set of samples per prompt."""

from collections.abc import Iterator, Sequence

from trl_coverage.data.prompts import Prompt

from .base import Drawn, PromptScores, ReadSamples, Scorer
from .variety.meter import VarietyMeter

SAMPLES_AT_ONCE = 4096


def score_prompts(
    scorer: Scorer,
    prompts: Sequence[Prompt],
    read: ReadSamples,
    variety: VarietyMeter | None = None,
    pooled: bool = True,
) -> dict[str, PromptScores]:
    """Scores by prompt id. A prompt that the scorer leaves out is absent."""
    table, among_all = {}, scorer.score_pooled(prompts, read) if pooled else {}
    for drawn in _batches(prompts, read):
        scorer.look_ahead(drawn)
        for prompt, samples in drawn:
            if (scores := scorer.score(prompt, samples)) is not None:
                if None not in (cut_off := [sample.was_cut_off for sample in samples]):
                    scores.figures["cut_off"] = cut_off.count(True) / len(samples)
                scores.figures["empty"] = sum(not sample.text.strip() for sample in samples) / len(samples)
                if shared := among_all.get(prompt.id):
                    scores.figures, scores.curve = scores.figures | shared.figures, shared.curve
                table[prompt.id] = scores
        if variety:
            variety.add_to(table, drawn)
    return table


def _batches(prompts: Sequence[Prompt], read: ReadSamples) -> Iterator[list[Drawn]]:
    batch, size = list[Drawn](), 0
    for prompt in prompts:
        batch.append(Drawn(prompt, read(prompt)))
        if (size := size + len(batch[-1].samples)) >= SAMPLES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def figure_names(table: dict[str, PromptScores]) -> list[str]:
    return list(dict.fromkeys(name for scores in table.values() for name in scores.figures))
