"""Samples while they grow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from numpy.typing import NDArray
from torch import Tensor

from trl_coverage.errors import SetupError
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.sampling.spelling import Spelling
from trl_coverage.sampling.statistics import NO_STATISTICS, Statistics
from trl_coverage.sampling.types import Request, Sample

from .draw import draw_tokens, log_probabilities
from .strata import Siblings, spread_tokens

Tokens = tuple[int, ...]
NOT_FINITE = "The model's logits are not finite. In float16, try `dtype: bfloat16` or `float32`."


@dataclass(frozen=True)
class Start:
    """What the samples of one request share."""

    request: Request
    prompt_ids: Tokens
    open_block: str  # the marker of the reasoning block in which the prompt ends, if any
    end_tokens: frozenset[int]
    spelling: Spelling


@dataclass
class Row:
    start: Start
    sample_index: int
    tokens: list[int] = field(default_factory=list)
    logprob: float = 0.0
    finish_reason: str | None = None
    measured: list[NDArray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.params, self.stream = self.start.request.params, self.start.request.stream(self.sample_index)
        size = self.params.stratified if self.params.stratified and self.params.temperature else 1
        self.set_index, self.siblings = self.sample_index // size, Siblings(size, self.sample_index % size)


def rows_at_once(logits: Tensor) -> int:
    """On the CPU, a few at a time keep the temporaries small and in the processor's cache."""
    return max((2**19 if logits.device.type == "cpu" else 2**26) // logits.size(1), 1)


class TokenPicker:
    """Draws each row's next token from its logits, and decides when the row has ended."""

    def __init__(self, statistics: Statistics = NO_STATISTICS) -> None:
        self.statistics = statistics

    def advance(self, rows: Sequence[Row], logits: Tensor, places: Sequence[int]) -> None:
        """Adds a token to each row, drawn from its place in `logits` [any, V]."""
        # Rows with one history and one temperature draw from one distribution.
        alike: dict[SamplingParams, dict[tuple[int, float], list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row, place in zip(rows, places, strict=True):
            alike[row.params.untempered][place, row.params.temperature].append(row)
        step = rows_at_once(logits)
        for groups in alike.values():
            keys = list(groups)
            for some in (keys[start : start + step] for start in range(0, len(keys), step)):
                self._advance([groups[key] for key in some], logits[[place for place, _ in some]])

    def _advance(self, groups: Sequence[Sequence[Row]], logits: Tensor) -> None:
        rows, device = [row for group in groups for row in group], logits.device
        source = torch.tensor([at for at, group in enumerate(groups) for _ in group], device=device)
        temperatures = torch.tensor([each[0].params.temperature for each in groups], dtype=torch.float32, device=device)
        log_probs = log_probabilities(logits, temperatures, rows[0].params)
        tokens = draw_tokens(log_probs, temperatures == 0, source, [row.stream for row in rows])
        if rows[0].params.stratified:
            tokens = tokens.new_tensor(_stratified(groups, log_probs, tokens.tolist()))
        scores = log_probs[source, tokens]
        if scores.isnan().any():
            raise SetupError(NOT_FINITE)
        if self.statistics:
            for row, values in zip(rows, self.statistics.per_token(logits, temperatures, source, tokens), strict=True):
                row.measured.append(values)
        for row, token, score in zip(rows, tokens.tolist(), scores.tolist(), strict=True):
            row.tokens.append(token)
            row.logprob += score
            if token in row.start.end_tokens:
                row.finish_reason = "eos"
            elif row.start.spelling.has_stopped(row.tokens):
                row.finish_reason = "stop"
            elif len(row.tokens) == row.params.max_new_tokens:
                row.finish_reason = "length"

    def sample_of(self, row: Row) -> Sample:
        spelling, temperature = row.start.spelling, row.params.temperature
        text = spelling.until_stop(row.tokens)  # which may end in the end token
        if row.finish_reason == "eos":
            text = min(text, spelling.text(row.tokens[:-1]), key=len)
        return Sample(
            prompt_index=row.start.request.prompt_index,
            temperature=temperature,
            sample_index=row.sample_index,
            text=text,
            token_ids=row.tokens,
            logprob=row.logprob,
            finish_reason=row.finish_reason,
            statistics=self.statistics.per_response(row.measured, text) if self.statistics and temperature else {},
        )


def _stratified(groups: Sequence[Sequence[Row]], log_probs: Tensor, alone: list[int]) -> list[int]:
    """The token of each row: its share of its siblings', or else the one that it drew `alone`."""
    spread: dict[tuple[int, int, int, int], NDArray] = {}
    tokens = []
    for (at, row), own in zip(((at, row) for at, group in enumerate(groups) for row in group), alone, strict=True):
        request, size = row.start.request, row.siblings.size
        if size == 1:
            tokens.append(own)
            continue
        if (key := (at, request.prompt_index, row.set_index, size)) not in spread:
            spread[key] = spread_tokens(log_probs[at], size, request.stream(f"set {row.set_index} {row.tokens}"))
        tokens.append(int(spread[key][row.siblings.rank]))
        row.siblings = row.siblings.after(spread[key])
    return tokens
