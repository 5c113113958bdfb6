"""Scoring one set of samples per prompt."""

from collections.abc import Sequence

from trl_coverage.data.prompts import Prompt

from .base import PromptScores, ReadSamples, Scorer

# Our reasons for a sample's end, and those of common servers.
_WAS_CUT_OFF = dict.fromkeys(("length", "max_tokens"), True) | dict.fromkeys(
    ("eos", "stop", "eos_token", "stop_sequence", "end_turn"), False
)


def score_prompts(scorer: Scorer, prompts: Sequence[Prompt], read: ReadSamples) -> dict[str, PromptScores]:
    """Scores by prompt id. A prompt that the scorer leaves out is absent."""
    table = {}
    for prompt in prompts:
        samples = read(prompt)
        scores = scorer.score(prompt, samples)
        if scores is not None:
            reasons = [str(sample.finish_reason).lower() for sample in samples]
            if set(reasons) <= _WAS_CUT_OFF.keys():
                scores.figures["cut_off"] = sum(_WAS_CUT_OFF[reason] for reason in reasons) / len(samples)
            table[prompt.id] = scores
    for prompt_id, pooled in scorer.score_pooled(prompts, read).items():
        table[prompt_id].figures |= pooled.figures
        table[prompt_id].curve = pooled.curve
    return table


def figure_names(table: dict[str, PromptScores]) -> list[str]:
    return list(dict.fromkeys(name for scores in table.values() for name in scores.figures))
