"""A fixed language model that reads answers, and says how much each token surprised it."""

from collections.abc import Iterator, Sequence
from functools import cache
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer

from trl_coverage.compat.products import quick_products
from trl_coverage.core.modes import without_cudnn_attention
from trl_coverage.prefixes.attention import tree_inputs
from trl_coverage.prefixes.comparison import runs_on_trees
from trl_coverage.prefixes.tree import build_tree
from trl_coverage.sampling.local.rows import rows_at_once
from trl_coverage.scoring.loading import loading, quickest_dtype

# In tokens. An answer is read in pieces, each after the end of the context and a lead-in. Together they fit GPT-2.
CONTEXT, PIECE, LEAD_IN = 512, 256, 48
MOST_NODES, MOST_SCORED = 896, 320  # in one pass


class Reply(NamedTuple):
    context: str
    answer: str  # never empty


class _Piece(NamedTuple):
    tokens: list[int]
    scored: int  # the last so many
    reply: int
    first: int  # its place in the answer


class Judge:
    def __init__(self, name: str, device: str) -> None:
        with loading("judge", name):
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            self.model = AutoModelForCausalLM.from_pretrained(name, dtype=quickest_dtype(device)).to(device).eval()
        self._shares = runs_on_trees(self.model, MOST_NODES)

    def surprisals(self, replies: Sequence[Reply], most_tokens: int | None = None) -> list[NDArray]:
        """In nats, of each token of each answer, as if it alone followed its context."""
        pieces = sorted(self._pieces(replies, most_tokens))  # neighbours then share the most
        parts: list[dict[int, NDArray]] = [{} for _ in replies]
        for some in _passes(pieces) if self._shares else ([each] for each in pieces):
            for piece, values in zip(some, self._read(some), strict=True):
                parts[piece.reply][piece.first] = values
        return [np.concatenate([own[first] for first in sorted(own)]) for own in parts]

    def _pieces(self, replies: Sequence[Reply], most_tokens: int | None) -> Iterator[_Piece]:
        start_of = cache(lambda context: self.tokenizer(context, verbose=False)["input_ids"][-CONTEXT:])
        answers = [each.answer for each in replies]
        encoded = self.tokenizer(answers, add_special_tokens=False, verbose=False)["input_ids"] if answers else []
        for at, (reply, whole) in enumerate(zip(replies, encoded, strict=True)):
            tokens = whole[:most_tokens]
            for first in range(0, len(tokens), PIECE):
                read = tokens[max(first - LEAD_IN, 0) : first + PIECE]
                yield _Piece(start_of(reply.context) + read, min(len(tokens) - first, PIECE), at, first)

    @torch.no_grad()
    @without_cudnn_attention()
    def _read(self, pieces: list[_Piece]) -> list[NDArray]:
        """One pass over a prefix tree, with no padding."""
        tree, device = build_tree([np.array(each.tokens[:-1]) for each in pieces]), self.model.device
        before = np.concatenate([path[-each.scored :] for path, each in zip(tree.paths, pieces, strict=True)])
        labels = [token for each in pieces for token in each.tokens[-each.scored :]]
        kept, rows = (torch.from_numpy(each).to(device) for each in np.unique(before, return_inverse=True))
        plain = {"input_ids": torch.from_numpy(tree.tokens).to(device)[None]}
        inputs = tree_inputs(self.model, tree, device) if len(pieces) > 1 else plain
        with quick_products(device):
            logits = self.model(**inputs, logits_to_keep=kept, use_cache=False).logits[0]
        totals = torch.cat([some.float().logsumexp(dim=1) for some in logits.split(rows_at_once(logits))])
        values = (totals[rows] - logits[rows, labels].float()).cpu()
        return [part.numpy() for part in values.split([each.scored for each in pieces])]


def _passes(pieces: list[_Piece]) -> Iterator[list[_Piece]]:
    some, nodes, scored = list[_Piece](), 0, 0
    for piece in pieces:
        added = len(piece.tokens) - len(commonprefix([some[-1].tokens[:-1], piece.tokens])) if some else 0  # noqa: RUF071
        if some and nodes + added <= MOST_NODES and scored + min(added, piece.scored) <= MOST_SCORED:
            some.append(piece)
            nodes, scored = nodes + added, scored + min(added, piece.scored)
            continue
        if some:
            yield some
        some, nodes, scored = [piece], len(piece.tokens), piece.scored
    if some:
        yield some
