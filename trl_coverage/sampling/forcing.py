"""The reshape features of texts that already exist, by teacher forcing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..errors import SetupError, refuse
from ..modes import in_mode
from .rows import rows_at_once
from .sampler import Sampler
from .settings import Decoding
from .spelling import Spelling
from .statistics import Statistics

MOST_LOGITS = 2**26  # at once; a longer text is run in parts


def reshape_texts(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[str | list[dict[str, Any]]],
    texts: Sequence[str],
    *,
    temperature: float,
    top_k: int | None = None,
) -> list[dict[str, float]]:
    """For each prompt and its text, what `sample(reshape=True)` gives as `statistics`. See docs/incoherence.md."""
    if isinstance(prompts, str) or isinstance(texts, str) or len(prompts) != len(texts):
        raise SetupError("`prompts` and `texts` must be two lists of one length.")
    forcer = Forcer(model, tokenizer, top_k)
    pairs = zip(prompts, texts, strict=True)
    return [forcer.features(prompt, {}, text, forcer.tokens_of(text), temperature) for prompt, text in pairs]


class Forcer:
    def __init__(self, model: Any, tokenizer: Any, top_k: int | None) -> None:
        self.model, self.sampler = model, Sampler(model, tokenizer, Decoding(max_new_tokens=1))
        self.statistics = Statistics(reshape=True, reshape_top_k=top_k)
        self.spelling = Spelling(self.sampler.tokenizer)
        refuse(self.statistics.problems())

    def tokens_of(self, text: str, drawn: Any = None) -> list[int]:
        """The tokens as they were `drawn`, if they spell the text in this vocabulary: nonsense seldom encodes back."""
        tokenizer = self.sampler.tokenizer
        known = isinstance(drawn, list) and all(isinstance(each, int) and 0 <= each < len(tokenizer) for each in drawn)
        if known and drawn and self.spelling.text(drawn).startswith(text):
            return drawn
        return tokenizer(text, add_special_tokens=False)["input_ids"]

    @torch.no_grad()
    def features(
        self, prompt: Any, template_kwargs: Mapping[str, Any], text: str, ids: Sequence[int], temperature: float
    ) -> dict[str, float]:
        start = self.sampler.encode(prompt, template_kwargs)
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
        with in_mode(self.model, training=False):
            for first in range(len(start), len(tokens), step):
                labels = tokens[first : first + step]
                inputs = {"input_ids": tokens[None, : first + len(labels) - 1], "use_cache": False}
                logits = self.model(**inputs, logits_to_keep=len(labels)).logits[0, -len(labels) :]
                size = rows_at_once(logits)
                for some, drawn in zip(logits.split(size), labels.to(logits.device).split(size), strict=True):
                    places = torch.arange(len(some), device=some.device)
                    parts.append(
                        self.statistics.per_token(
                            some, torch.full_like(places, temperature, dtype=torch.float32), places, drawn
                        )
                    )
        return self.statistics.per_response(np.concatenate(parts), text)
