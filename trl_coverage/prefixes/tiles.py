"""Attention over a prefix tree in tiles, each over only its own nodes and their ancestors. For any device and dtype."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from trl_coverage.core.modes import compute_dtype, without_cudnn_attention

from .tree import Tree


@dataclass(frozen=True)
class Tile:
    queries: NDArray
    keys: NDArray
    visible: NDArray | None  # [queries, keys]; None is causal
    repeated: int = 0  # leading queries that belong to an earlier tile


def tiles_of(tree: Tree, most_merged: int) -> list[Tile]:
    """Short chains share a tile, to save kernel calls. A longer chain has one of its own."""
    size, starts = len(tree.tokens), [0]
    for start, end in pairwise([*tree.branches, size]):
        if start > starts[-1] and end - starts[-1] > most_merged:
            starts.append(start)
    tiles = []
    for start, end in pairwise([*starts, size]):
        own = np.arange(start, end)
        ancestors = tree.ancestors(start)
        keys = np.concatenate([ancestors, own])
        if (tree.ends[keys] >= end).all() and len(ancestors) < len(own):
            # One chain. The causal kernel skips half its work, which pays for attending from the ancestors again.
            tiles.append(Tile(keys, keys, None, len(ancestors)))
        else:
            tiles.append(Tile(own, keys, _visible(tree, own, keys)))
    return tiles


def after_prefix(tree: Tree, tile: Tile, length: int) -> Tile:
    """The tile for a tree that continues `length` cached tokens, whose keys come first."""
    queries = tile.queries[tile.repeated :]
    visible = np.pad(_visible(tree, queries, tile.keys), [(0, 0), (length, 0)], constant_values=True)
    return Tile(queries, np.concatenate([np.arange(length), length + tile.keys]), visible)


def _visible(tree: Tree, queries: NDArray, keys: NDArray) -> NDArray:
    return (keys <= queries[:, None]) & (queries[:, None] < tree.ends[keys])


def dense_mask(tree: Tree, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[1, 1, N, N] additive. Eager attention adds its mask to the scores, so a boolean one would be silently wrong."""
    nodes = np.arange(len(tree.tokens))
    return _additive(_visible(tree, nodes, nodes), dtype, device)


def _additive(visible: NDArray, dtype: torch.dtype, device: torch.device) -> Tensor:
    hidden, (queries, keys) = torch.from_numpy(~visible).to(device), visible.shape
    aligned = torch.zeros(queries, keys + -keys % 16, dtype=dtype, device=device)  # or CUDA copies it in every layer
    return aligned[:, :keys].masked_fill_(hidden, torch.finfo(dtype).min)[None, None]


class TiledAttention:
    def __init__(self, tiles: list[Tile], device: torch.device) -> None:
        self.tiles, self.device = tiles, device
        self._masks: dict[tuple[torch.dtype, torch.device], list[Tensor | None]] = {}

    @cached_property
    def _queries(self) -> Tensor | None:
        return self._index([tile.queries for tile in self.tiles])

    @cached_property
    def _keys(self) -> Tensor | None:
        return self._index([tile.keys for tile in self.tiles])

    def _index(self, parts: list[NDArray]) -> Tensor | None:
        """None where the tiles take each node once, in order."""
        index = np.concatenate(parts)
        return None if np.array_equal(index, np.arange(len(index))) else torch.from_numpy(index).to(self.device)

    @without_cudnn_attention()
    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """As `scaled_dot_product_attention`, on [1, heads, N, D]."""
        if len(self.tiles) == 1:  # it has every node, in order
            (mask,) = self._masks_for(query)
            return scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=mask is None, **options)
        queries = _split(query, self._queries, [len(tile.queries) for tile in self.tiles])
        keys, values = (_split(each, self._keys, [len(tile.keys) for tile in self.tiles]) for each in (key, value))
        parts = []
        for tile, q, k, v, mask in zip(self.tiles, queries, keys, values, self._masks_for(query), strict=True):
            attended = scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=mask is None, **options)
            parts.append(attended[:, :, tile.repeated :].transpose(1, 2))
        return torch.cat(parts, dim=1).transpose(1, 2)

    def _masks_for(self, query: Tensor) -> list[Tensor | None]:
        """Made once for all layers: given a boolean mask, each layer would keep a float copy for its backward pass."""
        dtype, device = compute_dtype(query), query.device
        if (dtype, device) not in self._masks:
            masks = [None if tile.visible is None else _additive(tile.visible, dtype, device) for tile in self.tiles]
            self._masks[dtype, device] = masks
        return self._masks[dtype, device]


def _split(states: Tensor, index: Tensor | None, sizes: list[int]) -> list[Tensor]:
    # One gather and one split, because the backward pass of each slice would allocate a gradient for all nodes.
    by_node = states.transpose(1, 2)
    gathered = by_node if index is None else by_node.index_select(1, index.to(states.device))
    return [part.transpose(1, 2) for part in gathered.split(sizes, dim=1)]
