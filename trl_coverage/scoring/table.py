"""Scoring one set of samples per prompt."""

from collections.abc import Sequence

from trl_coverage.data.prompts import Prompt

from .base import PromptScores, ReadSamples, Scorer
from .variety.meter import VarietyMeter


def score_prompts(
    scorer: Scorer,
    prompts: Sequence[Prompt],
    read: ReadSamples,
    variety: VarietyMeter | None = None,
    pooled: bool = True,
) -> dict[str, PromptScores]:
    """Scores by prompt id. A prompt that the scorer leaves out is absent."""
    table = {}
    for prompt in prompts:
        samples = read(prompt)
        scores = scorer.score(prompt, samples)
        if scores is not None:
            if None not in (cut_off := [sample.was_cut_off for sample in samples]):
                scores.figures["cut_off"] = cut_off.count(True) / len(samples)
            table[prompt.id] = scores
    for prompt_id, among_all in (scorer.score_pooled(prompts, read) if pooled else {}).items():
        table[prompt_id].figures |= among_all.figures
        table[prompt_id].curve = among_all.curve
    if variety:
        variety.add_to(table, prompts, read)
    return table


def figure_names(table: dict[str, PromptScores]) -> list[str]:
    return list(dict.fromkeys(name for scores in table.values() for name in scores.figures))
