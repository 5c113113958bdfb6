"""A padded or packed batch as a prefix tree, and the way back."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trl_coverage.objectives.tokens import IGNORED

from .tree import Tree, build_tree


class CannotFold(Exception):
    """The text says why the batch must take the stock path."""


@dataclass(frozen=True)
class Folded:
    tree: Tree
    head_nodes: NDArray  # [H] with `head_labels`, the distinct predictions that are supervised
    head_labels: NDArray  # [H]
    supervised: NDArray  # [B, T - 1] the batch's mask of predictions
    head_of: NDArray  # for each True in that mask, in order, its place among the H

    def unfold(self, values: Tensor) -> Tensor:
        """[1, H] to [B, T - 1], with zeros where nothing is supervised."""
        mask, index = (torch.from_numpy(each).to(values.device) for each in (self.supervised, self.head_of))
        return values.new_zeros(mask.shape).masked_scatter(mask, values[0].index_select(0, index))


def fold(input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None, position_ids: Tensor | None) -> Folded:
    tokens, targets = input_ids.cpu().numpy(), labels[:, 1:].cpu().numpy()
    supervised = targets != IGNORED
    sequences, predictions = [], []
    for row, start, end in _spans(tokens.shape, attention_mask, position_ids):
        at = np.flatnonzero(supervised[row, start:end])
        if len(at):
            sequences.append(tokens[row, start : start + at[-1] + 1])  # no prediction looks at what follows the last
            predictions.append(at)
    if not sequences or sum(map(len, predictions)) != supervised.sum():
        raise CannotFold("it has no labels, or has labels on padding")
    tree = build_tree(sequences)
    nodes = np.concatenate([path[at] for path, at in zip(tree.paths, predictions, strict=True)])
    distinct, head_of = np.unique(np.stack([nodes, targets[supervised]]), axis=1, return_inverse=True)
    return Folded(tree, distinct[0].copy(), distinct[1].copy(), supervised, head_of.ravel())


def _spans(shape: tuple[int, ...], mask: Tensor | None, position_ids: Tensor | None) -> Iterator[tuple[int, int, int]]:
    """The row, start and end of each sequence."""
    rows, width = shape
    if position_ids is None:
        lengths = np.full(rows, width) if mask is None else _right_padded_lengths(mask)
        yield from ((row, 0, int(length)) for row, length in enumerate(lengths))
        return
    if mask is not None or tuple(position_ids.shape) != shape:
        raise CannotFold("it sets its own positions")
    for row, positions in enumerate(position_ids.cpu().numpy()):
        if positions[0] != 0 or not ((np.diff(positions) == 1) | (positions[1:] == 0)).all():
            raise CannotFold("it sets its own positions")
        yield from ((row, start, end) for start, end in pairwise([*np.flatnonzero(positions == 0), width]))


def _right_padded_lengths(mask: Tensor) -> NDArray:
    present = mask.cpu().numpy()
    if present.ndim != 2 or (present != (np.arange(present.shape[1]) < present.sum(axis=1, keepdims=True))).any():
        raise CannotFold("its attention mask is not plain padding on the right")
    return present.sum(axis=1)
