"""A fixed language model that reads answers, and says how much each token surprised it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

from trl_coverage.core.modes import without_cudnn_attention
from trl_coverage.prefixes.comparison import runs_on_trees
from trl_coverage.scoring.loading import loading, quickest_dtype

# In tokens. A row holds the end of the context, and as many pieces of answers as fit. Together they fit GPT-2.
CONTEXT, PIECE, LEAD_IN, ROW = 512, 256, 48, 384
LOGIT_ROWS = 16  # at once, which stay in the processor's cache


@dataclass(frozen=True)
class _Piece:
    answer: int
    tokens: list[int]
    unscored: int  # the first so many only lead in


class Judge:
    def __init__(self, name: str, device: str) -> None:
        with loading("judge", name):
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            self.model = AutoModelForCausalLM.from_pretrained(name, dtype=quickest_dtype(device)).to(device).eval()
        self._packs = runs_on_trees(self.model, CONTEXT + ROW)  # a recurrent layer would carry one answer into the next

    def surprisals(self, context: str, answers: Sequence[str], most_tokens: int | None = None) -> list[NDArray]:
        """In nats, of each token of each answer, as if it alone followed the context. None may be empty."""
        start = self.tokenizer(context, verbose=False)["input_ids"][-CONTEXT:]
        encoded = self.tokenizer([*answers], add_special_tokens=False, verbose=False)["input_ids"] if answers else []
        parts: list[list[NDArray]] = [[] for _ in answers]
        for row in _rows([tokens[:most_tokens] for tokens in encoded], ROW * self._packs):
            for piece, values in zip(row, self._read_row(start, row), strict=True):
                parts[piece.answer].append(values)
        return [np.concatenate(own) for own in parts]

    @torch.no_grad()
    @without_cudnn_attention()
    def _read_row(self, start: list[int], row: list[_Piece]) -> list[NDArray]:
        """One pass, in which each piece sees the context and itself. So the context is read once, with no padding."""
        tokens, owners, positions, reading, labels = [*start], [-1] * len(start), [*range(len(start))], [], []
        for owner, piece in enumerate(row):
            before = [len(start) - 1, *range(len(tokens), len(tokens) + len(piece.tokens) - 1)]
            reading += before[piece.unscored :]
            labels += piece.tokens[piece.unscored :]
            tokens += piece.tokens[:-1]
            owners += [owner] * (len(piece.tokens) - 1)
            positions += range(len(start), len(start) + len(piece.tokens) - 1)
        ids, own, places, kept, drawn = (
            torch.tensor(each, device=self.model.device) for each in (tokens, owners, positions, reading, labels)
        )
        sees = ((own[:, None] == own) | (own < 0)).tril()
        mask = torch.zeros_like(sees, dtype=self.model.dtype).masked_fill(~sees, torch.finfo(self.model.dtype).min)
        packing = {"attention_mask": mask[None, None], "position_ids": places[None]} if len(row) > 1 else {}
        output = self.model(ids[None], **packing, logits_to_keep=kept, use_cache=False)
        parts = zip(output.logits[0].split(LOGIT_ROWS), drawn.split(LOGIT_ROWS), strict=True)
        values = torch.cat([cross_entropy(logits.float(), own, reduction="none") for logits, own in parts]).cpu()
        return [part.numpy() for part in values.split([len(each.tokens) - each.unscored for each in row])]


def _rows(answers: list[list[int]], room: int) -> Iterator[list[_Piece]]:
    row, size = list[_Piece](), 0
    for answer, tokens in enumerate(answers):
        for first in range(0, len(tokens), PIECE):
            lead_in = min(first, LEAD_IN)
            piece = _Piece(answer, tokens[first - lead_in : first + PIECE], lead_in)
            if row and size + len(piece.tokens) > room:
                yield row
                row, size = [], 0
            row.append(piece)
            size += len(piece.tokens)
    if row:
        yield row
