"""The config fields that switch `PrecisionRecallCallback` on."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, fields

from trl_coverage.core.keys import count_problems, key
from trl_coverage.core.prompt_format import PROMPT_FORMATS, PromptFormat
from trl_coverage.scoring.choose import KINDS
from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL
from trl_coverage.scoring.variety.keys import DEFAULT_JUDGE_MODEL, DEFAULT_MEANING_MODEL, VarietyKeys

logger = logging.getLogger(__name__)


@dataclass
class CoverageEvalSettings:
    coverage_eval: bool = key(False, "Sample in training, and log precision, recall and variety.")
    coverage_eval_steps: int | None = key(None, "Optimizer steps between measurements. By default, at each evaluation.")
    coverage_num_prompts: int = key(32, "The most prompts to sample from.")
    coverage_num_samples: int = key(8, "Samples per prompt.")
    coverage_temperature: float = key(1.0, "The sampling temperature.")
    coverage_prompt_format: PromptFormat | None = key(None, "By default, that of the training rows.", PROMPT_FORMATS)
    coverage_max_new_tokens: int | None = key(
        None, "The most tokens per sample. By default, enough for every reference."
    )
    coverage_stop: list[str] | None = key(None, "Strings that end a sample.")
    coverage_scoring: str | None = key(None, "How to score. By default it follows from the columns.", KINDS)
    coverage_verifier: str | None = key(None, "`exact_match`, `math`, or a reward function as `file.py:name`.")
    coverage_verifier_threshold: float = key(1.0, "The least reward that accepts.")
    coverage_embedding_model: str = key(DEFAULT_EMBEDDING_MODEL, "The sentence-transformers model that embeds texts.")
    coverage_leakage: bool = key(False, "Also log leakage and width, the incoherence signal.")
    coverage_variety: bool | None = key(
        None, "Log `distinct`, `top_share` and `sound`. By default, if their models load."
    )
    coverage_judge_model: str = key(DEFAULT_JUDGE_MODEL, "The language model that tells usable answers from junk.")
    coverage_meaning_model: str = key(DEFAULT_MEANING_MODEL, "The NLI model that tells near answers apart.")
    coverage_reward_model: str | None = key(None, "A reward model or classifier that decides which answers are usable.")
    coverage_reward_threshold: float = key(0.0, "The least reward of a usable answer.")
    coverage_collapse_threshold: float = key(
        0.5, "`distinct` has collapsed below this share of the way from 1 to its peak."
    )
    coverage_collapse_patience: int = key(2, "Collapsed measurements in a row that raise the alert.")
    coverage_collapse_stop: bool = key(False, "Whether the collapse alert also ends training.")

    def variety_keys(self) -> VarietyKeys:
        return VarietyKeys(**{each.name: getattr(self, f"coverage_{each.name}") for each in fields(VarietyKeys)})

    def coverage_problems(self) -> Iterator[str]:
        for name in ("coverage_eval_steps", "coverage_num_prompts", "coverage_num_samples", "coverage_max_new_tokens"):
            if getattr(self, name) is not None:
                yield from count_problems(name, getattr(self, name))
        yield from count_problems("coverage_collapse_patience", self.coverage_collapse_patience)
        if not 0 <= self.coverage_collapse_threshold <= 1:
            yield f"`coverage_collapse_threshold` is a share, from 0 to 1; got {self.coverage_collapse_threshold}."
        yield from self.variety_keys().variety_problems()
        if self.coverage_prompt_format not in (None, *PROMPT_FORMATS):
            yield f"`coverage_prompt_format` must be chat or text; got {self.coverage_prompt_format!r}."
        if not self.coverage_temperature >= 0:
            yield f"`coverage_temperature` must be at least 0; got {self.coverage_temperature}."
        elif self.coverage_leakage and not self.coverage_temperature:
            yield "`coverage_leakage` needs a `coverage_temperature` above 0."

    def warn_if_unread(self) -> None:
        changed = [each.name for each in fields(CoverageEvalSettings) if getattr(self, each.name) != each.default]
        if changed and not self.coverage_eval:
            logger.warning(f"`coverage_eval` is off, so these have no effect: {', '.join(changed)}.")
