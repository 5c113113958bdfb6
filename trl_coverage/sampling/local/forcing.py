"""The reshape features of texts that already exist, by teacher forcing."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from trl_coverage.compat.products import quick_products
from trl_coverage.core.models import tokenizer_of
from trl_coverage.core.modes import in_mode
from trl_coverage.data.prompts import Prompt
from trl_coverage.data.types import Content
from trl_coverage.errors import SetupError, refuse
from trl_coverage.sampling.prompting import as_prompts
from trl_coverage.sampling.spelling import Spelling
from trl_coverage.sampling.statistics import Statistics

from .rows import rows_at_once
from .sampler import encode_prompt

MOST_LOGITS = 2**26  # at once; a longer text is run in parts


def reshape_texts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[Content],
    texts: Sequence[str],
    *,
    temperature: float,
    top_k: int | None = None,
) -> list[dict[str, float]]:
    """For each prompt and its text, what `sample(reshape=True)` gives as `statistics`.

    See docs/explanation/incoherence.md.
    """
    if isinstance(prompts, str) or isinstance(texts, str) or len(prompts) != len(texts):
        raise SetupError("`prompts` and `texts` must be two lists of one length.")
    forcing, pairs = TeacherForcing(model, tokenizer, top_k), zip(as_prompts(prompts), texts, strict=True)
    return [forcing.features(prompt, text, forcing.tokens_of(text), temperature) for prompt, text in pairs]


class TeacherForcing:
    def __init__(self, model: PreTrainedModel, processor: PreTrainedTokenizerBase, top_k: int | None) -> None:
        self.model, self.processor, self.tokenizer = model, processor, tokenizer_of(processor)
        self.statistics, self.spelling = Statistics(reshape=True, reshape_top_k=top_k), Spelling(self.tokenizer)
        refuse(self.statistics.problems())

    def tokens_of(self, text: str, drawn: Sequence[int] = ()) -> list[int]:
        """The tokens as they were `drawn`, if they spell the text in this vocabulary: nonsense seldom encodes back."""
        known = all(0 <= each < len(self.tokenizer) for each in drawn)
        if known and drawn and self.spelling.text([*drawn]).startswith(text):
            return [*drawn]
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    @torch.no_grad()
    def features(self, prompt: Prompt, text: str, ids: Sequence[int], temperature: float) -> dict[str, float]:
        start = encode_prompt(self.processor, self.model.config, prompt, max_new_tokens=1)
        config = self.model.config.get_text_config()
        limit = getattr(config, "max_position_embeddings", None) or 0
        if not ids or not temperature > 0:
            raise SetupError(
                f"The reshape features need a text and a temperature above 0; got {text[:60]!r} at {temperature}."
            )
        if 0 < limit < len(start) + len(ids) - 1:
            raise SetupError(f"The text {text[:60]!r} and its prompt exceed the model's {limit} positions.")

        tokens, parts = torch.tensor([*start, *ids], device=self.model.device), []
        step = max(MOST_LOGITS // config.vocab_size, 1)
        with in_mode(self.model, training=False), quick_products(self.model.device):
            for first in range(len(start), len(tokens), step):
                labels = tokens[first : first + step]
                inputs = {"input_ids": tokens[None, : first + len(labels) - 1], "use_cache": False}
                logits = self.model(**inputs, logits_to_keep=len(labels)).logits[0, -len(labels) :]
                size = rows_at_once(logits)
                for some, drawn in zip(logits.split(size), labels.to(logits.device).split(size), strict=True):
                    places = torch.arange(len(some), device=some.device)
                    temperatures = torch.full_like(places, temperature, dtype=torch.float32)
                    parts.append(self.statistics.per_token(some, temperatures, places, drawn))
        return self.statistics.per_response(np.concatenate(parts), text)
