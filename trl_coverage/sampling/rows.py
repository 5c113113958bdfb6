"""Samples while they grow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import SetupError
from .draw import draw_tokens, log_probabilities
from .settings import Decoding, Request, Sample, random_stream
from .spelling import Spelling
from .statistics import Statistics

NOT_FINITE = "The model's logits are not finite. In float16, try `dtype: bfloat16` or `float32`."


@dataclass
class Row:
    request: Request
    stream: np.random.Generator
    tokens: list[int] = field(default_factory=list)
    logprob: float = 0.0
    finish_reason: str | None = None
    measured: list[NDArray] = field(default_factory=list)


def rows_at_once(logits: Tensor) -> int:
    """On the CPU, a few at a time keep the temporaries small and in the processor's cache."""
    return max((2**19 if logits.device.type == "cpu" else 2**26) // logits.size(1), 1)


class Writer:
    """Draws each row's next token from its logits, and decides when the row has ended."""

    def __init__(self, tokenizer: Any, decoding: Decoding, end_tokens: Sequence[int], statistics: Statistics) -> None:
        self.statistics = statistics
        self.tokenizer, self.decoding, self.end_tokens = tokenizer, decoding, set(end_tokens)
        self.spelling = Spelling(tokenizer, decoding.stop)

    def begin(self, request: Request) -> Row:
        stream = random_stream(self.decoding.seed, request.prompt_key, request.temperature, request.sample_index)
        return Row(request, stream)

    def advance(self, rows: Sequence[Row], logits: Tensor, places: Tensor) -> Tensor:
        """[rows] the tokens drawn, each from its place [rows] in `logits` [any, V]."""
        alike = defaultdict(list)  # rows with one history and one temperature draw from one distribution
        for at, (row, place) in enumerate(zip(rows, places.tolist(), strict=True)):
            alike[place, row.request.temperature].append(at)
        keys, step = list(alike), rows_at_once(logits)
        for start in range(0, len(keys), step):
            some = keys[start : start + step]
            self._advance([[rows[at] for at in alike[key]] for key in some], logits[[place for place, _ in some]])
        return torch.tensor([row.tokens[-1] for row in rows], device=logits.device)

    def _advance(self, groups: Sequence[Sequence[Row]], logits: Tensor) -> None:
        rows, device = [row for group in groups for row in group], logits.device
        source = torch.tensor([at for at, group in enumerate(groups) for _ in group], device=device)
        temperatures = torch.tensor(
            [each[0].request.temperature for each in groups], dtype=torch.float32, device=device
        )
        log_probs = log_probabilities(logits, temperatures, self.decoding.top_k, self.decoding.top_p)
        tokens = draw_tokens(log_probs, temperatures == 0, source, [row.stream for row in rows])
        scores = log_probs[source, tokens]
        if scores.isnan().any():
            raise SetupError(NOT_FINITE)
        if self.statistics:
            for row, values in zip(rows, self.statistics.per_token(logits, temperatures, source, tokens), strict=True):
                row.measured.append(values)
        for row, token, score in zip(rows, tokens.tolist(), scores.tolist(), strict=True):
            row.tokens.append(token)
            row.logprob += score
            if token in self.end_tokens:
                row.finish_reason = "eos"
            elif self.spelling.has_stopped(row.tokens):
                row.finish_reason = "stop"
            elif len(row.tokens) == self.decoding.max_new_tokens:
                row.finish_reason = "length"

    def sample_of(self, row: Row) -> Sample:
        request, finish = row.request, row.finish_reason
        assert finish is not None
        text = self.spelling.until_stop(row.tokens)  # which may end in the end token
        if finish == "eos":
            text = min(text, self.spelling.text(row.tokens[:-1]), key=len)
        place = request.prompt_index, request.temperature, request.sample_index
        measured = self.statistics.per_response(row.measured, text) if row.measured and request.temperature else {}
        return Sample(*place, text, row.tokens, row.logprob, finish, measured)
