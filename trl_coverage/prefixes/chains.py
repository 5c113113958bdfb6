"""Attention over a prefix tree in one call of FlashAttention, which needs a GPU and 16 bits.

Each chain of nodes is a sequence of queries, whose keys are its ancestors and then itself. The kernel aligns its causal
mask to the last key, so it computes only the scores that count.
"""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.nn.attention.varlen import varlen_attn

from .tree import Tree

CAUSAL = (-1, 0)


def suits_flash(query: Tensor, key: Tensor, value: Tensor) -> bool:
    is_plain = query.is_cuda and query.shape[1::2] == value.shape[1::2] and query.size(3) % 8 == 0
    return is_plain and can_use_flash_attention(SDPAParams(query, key, value, None, 0.0, False, False))


def keys_of_chains(tree: Tree, cached: int) -> list[NDArray]:
    """For a tree that continues `cached` tokens, whose keys come first."""
    chains = pairwise([*tree.branches, len(tree.tokens)])
    own = (np.concatenate([tree.ancestors(start), np.arange(start, end)]) for start, end in chains)
    return [np.concatenate([np.arange(cached), cached + nodes]) for nodes in own]


class ChainAttention:
    def __init__(self, tree: Tree, cached: int, device: torch.device) -> None:
        keys = keys_of_chains(tree, cached)
        starts = np.array([[*tree.branches, len(tree.tokens)], np.cumsum([0, *map(len, keys)])])
        self._longest = np.diff(starts).max(axis=1).tolist()
        self._starts = torch.from_numpy(starts).to(device, torch.int32).unbind()
        self._keys = torch.from_numpy(np.concatenate(keys)).to(device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """On [1, heads, N, D]."""
        index, query_starts, key_starts = (each.to(query.device) for each in (self._keys, *self._starts))
        queries, keys, values = (each.squeeze(0).transpose(0, 1) for each in (query, key, value))
        sequences = queries, _gathered(keys, index), _gathered(values, index), query_starts, key_starts
        attended = varlen_attn(*sequences, *self._longest, scale=scale, window_size=CAUSAL)
        assert isinstance(attended, Tensor)
        return attended.transpose(0, 1)[None]


def _gathered(states: Tensor, index: Tensor) -> Tensor:
    """A prompt's gradient is a sum over all its chains, which 16 bits would round at every term."""
    return (states.float() if states.requires_grad else states).index_select(0, index).to(states.dtype)
