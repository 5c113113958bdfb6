"""Leading the sampler along gold answers, so that fitting a temperature shares prompts as sampling does."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from trl_coverage.errors import SetupError
from trl_coverage.sampling.local.rows import NOT_FINITE, Row, TokenPicker
from trl_coverage.sampling.types import Sample

from .temperature import token_slopes


class GoldPicker(TokenPicker):
    """Writes the answer for each `prompt_index`, and then its end. `slopes` receives their sum over those tokens."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, stop: tuple[str, ...], answers: Mapping[int, list[int]]
    ) -> None:
        super().__init__()
        self.answers, self.slopes = answers, dict[int, NDArray]()
        # A base model ends an answer with a line break. Scoring the end token there would heat it for no fault.
        self.stopping = set(_beginning_a_stop(tokenizer, stop))

    def advance(self, rows: Sequence[Row], logits: Tensor, places: Sequence[int]) -> None:
        endings = sorted(token for token in self.stopping | rows[0].start.end_tokens if token < logits.size(1))
        for row, place in zip(rows, places, strict=True):
            answer, z = self.answers[row.start.request.prompt_index], logits[place]
            if len(row.tokens) < len(answer):
                token = answer[len(row.tokens)]
            elif endings:
                token, row.finish_reason = endings[int(z[endings].argmax())], "eos"
            else:
                raise SetupError("The model has no end token. Set `stop` to what ends an answer, such as a line break.")
            if not (z.max().isfinite() and z[token].isfinite()):
                raise SetupError(NOT_FINITE)
            row.tokens.append(token)
            row.measured.append(token_slopes(z, token))

    def sample_of(self, row: Row) -> Sample:
        self.slopes[row.start.request.prompt_index] = np.sum(row.measured, axis=0)
        return super().sample_of(row)


def _beginning_a_stop(tokenizer: PreTrainedTokenizerBase, stop: tuple[str, ...]) -> Iterator[int]:
    """Tokens that start with a stop string, and the first of the several that spell one."""
    if stop:
        texts = tokenizer.batch_decode([[each] for each in range(len(tokenizer))], clean_up_tokenization_spaces=False)
        yield from (token for token, text in enumerate(texts) if text.startswith(stop))
        word, *stopped = tokenizer(["a", *(f"a{each}a" for each in stop)], add_special_tokens=False)["input_ids"]
        yield from (ids[len(word)] for ids in stopped if ids[: len(word)] == word and len(ids) > len(word))
