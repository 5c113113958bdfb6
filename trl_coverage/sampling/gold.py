"""Leading the sampler along gold answers, so that fitting a temperature shares prompts as sampling does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import SetupError
from ..metrics.temperature import token_slopes
from .rows import NOT_FINITE, Row, Writer
from .sampler import Sampler
from .settings import Sample
from .statistics import NO_STATISTICS


class GoldWriter(Writer):
    """Writes the answer for each `prompt_index`, and then its end. `slopes` receives their sum over those tokens."""

    def __init__(self, sampler: Sampler, answers: Mapping[int, Sequence[int]]) -> None:
        super().__init__(sampler.tokenizer, sampler.decoding, sampler.end_tokens, NO_STATISTICS)
        self.answers, self.slopes = answers, dict[int, Any]()
        # A base model ends an answer with a line break. Scoring the end token there would heat it for no fault.
        tokens = [[token] for token in range(len(self.tokenizer))] if self.decoding.stop else []
        texts = self.tokenizer.batch_decode(tokens, clean_up_tokenization_spaces=False) if tokens else []
        self.endings = sorted({*self.end_tokens, *(t for t, x in enumerate(texts) if x.startswith(self.decoding.stop))})

    def advance(self, rows: Sequence[Row], logits: Tensor, places: Tensor) -> Tensor:
        endings = [token for token in self.endings if token < logits.size(1)]
        for row, place in zip(rows, places.tolist(), strict=True):
            answer, z = self.answers[row.request.prompt_index], logits[place]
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
        return torch.tensor([row.tokens[-1] for row in rows], device=logits.device)

    def sample_of(self, row: Row) -> Sample:
        self.slopes[row.request.prompt_index], row.measured = np.sum(row.measured, axis=0), []
        return super().sample_of(row)
