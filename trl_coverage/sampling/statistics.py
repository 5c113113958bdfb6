"""What the sampler can measure while it draws, since the logits are gone afterwards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trl_coverage.core.keys import count_problems

from .reshape import SIGNAL, per_response, tokens_seen
from .types import Sample

TURN_TOKENS = 1000


@dataclass(frozen=True)
class Statistics:
    """Which to measure. None of them changes what is drawn, and none exists at T = 0."""

    reshape: bool = False
    reshape_top_k: int | None = None
    score: bool = False  # d/dT of the sample's log-probability
    entropy: bool = False  # TURN's: the mean over tokens, after temperature, among the likeliest 1,000

    def __bool__(self) -> bool:
        return self.reshape or self.score or self.entropy

    def __or__(self, other: "Statistics") -> "Statistics":
        return Statistics(**{name: asked or getattr(other, name) for name, asked in vars(self).items()})

    def problems(self) -> Iterator[str]:
        if self.reshape_top_k is not None:
            yield from count_problems("reshape_top_k", self.reshape_top_k, 2, ", or None for the whole vocabulary")
            if not self.reshape:
                yield "`reshape_top_k` needs `reshape: true`."

    def are_in(self, sample: Sample) -> bool:
        """Whether a stored sample holds what was asked for."""
        has = sample.statistics
        reshaped = SIGNAL in has and has.get("reshape_top_k") == self.reshape_top_k
        lacks = [
            self.reshape and not reshaped,
            self.score and "score" not in has,
            self.entropy and "turn_entropy" not in has,
        ]
        return not sample.temperature or not any(lacks)

    def per_token(self, logits: Tensor, temperatures: Tensor, source: Tensor, tokens: Tensor) -> NDArray:
        """[B, columns] for `tokens` [B], each drawn from its `source` among `logits` [D, V] and `temperatures` [D]."""
        logits, t, columns = logits.float(), temperatures.where(temperatures > 0, 1), []
        if self.score:
            z = (logits - logits.amax(dim=1, keepdim=True)).clamp_(min=-1e30)
            expected = ((z / t[:, None]).softmax(dim=1) * z).sum(dim=1)
            columns.append(((expected[source] - z[source, tokens]) / t[source].square())[:, None])
        if self.entropy:
            top = logits.topk(min(TURN_TOKENS, logits.size(1)), sorted=False).values
            columns.append(torch.special.entr((top / t[:, None]).softmax(dim=1)).sum(dim=1, keepdim=True)[source])
        if self.reshape:
            columns.append(tokens_seen(logits, t, source, tokens, self.reshape_top_k))
        return torch.cat(columns, dim=1).cpu().numpy()

    def per_response(self, rows: NDArray | Sequence[NDArray], text: str) -> dict[str, float]:
        table, values = np.asarray(rows, dtype=np.float64), {}
        if self.score:
            values["score"], table = float(table[:, 0].sum()), table[:, 1:]
        if self.entropy:
            values["turn_entropy"], table = float(table[:, 0].mean()), table[:, 1:]
        if self.reshape:
            values |= per_response(table, text) | ({"reshape_top_k": self.reshape_top_k} if self.reshape_top_k else {})
        return values


NO_STATISTICS = Statistics()
