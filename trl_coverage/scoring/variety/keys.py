"""The keys that say how variety is measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields

from trl_coverage.core.keys import key

DEFAULT_JUDGE_MODEL = "HuggingFaceTB/SmolLM2-135M"
DEFAULT_MEANING_MODEL = "cross-encoder/nli-deberta-v3-xsmall"


@dataclass(kw_only=True)
class VarietyKeys:
    variety: bool | None = key(None, "Measure `distinct`, `top_share` and `sound`. By default, if their models load.")
    judge_model: str = key(DEFAULT_JUDGE_MODEL, "The language model that tells usable answers from junk.")
    meaning_model: str = key(DEFAULT_MEANING_MODEL, "The NLI model that tells near answers apart.")
    reward_model: str | None = key(None, "A reward model or classifier that decides which answers are usable.")
    reward_threshold: float = key(0.0, "The least reward of a usable answer.")

    @property
    def insists_on_variety(self) -> bool:
        return any(getattr(self, each.name) not in (each.default, False) for each in fields(VarietyKeys))

    def variety_problems(self) -> Iterator[str]:
        if self.variety is False and self.insists_on_variety:
            yield "`variety` is off, so a judge, meaning, reward or baseline model has no effect."
        if math.isnan(self.reward_threshold) or (self.reward_threshold and not self.reward_model):
            yield "`reward_threshold` must be a number, and needs a `reward_model`."
