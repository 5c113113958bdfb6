"""The scorer for prompts with nothing to score against. All its figures come from the variety meter."""

from trl_coverage.data.prompts import Prompt

from .base import Meanings, PromptScores, Samples, Scorer


class PromptsAlone(Scorer):
    kind = "prompts"

    def score(self, prompt: Prompt, samples: Samples) -> PromptScores:
        return PromptScores({})

    def describe(self, budget: int) -> Meanings:
        return Meanings("not measured", "not measured")

    @property
    def sees_variety(self) -> bool:
        return False
