"""Attending over a prefix tree in tiles."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from tests.support.trees import SEQUENCES
from trl_coverage.prefixes import attention
from trl_coverage.prefixes.tree import build_tree


@given(SEQUENCES, st.integers(1, 12))
def test_tiles_of_any_size_equal_causal_attention_on_each_sequence(sequences, most_merged):
    tree = build_tree([np.array(each) for each in sequences])
    mask = attention.TreeMask.of_tiles(attention.tiles_of(tree, most_merged), torch.device("cpu"))
    q, k, v = torch.randn(3, 1, 2, len(tree.tokens), 4, generator=torch.Generator().manual_seed(0))
    attended = scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=0.7)
    for path in tree.paths:
        expected = scaled_dot_product_attention(q[:, :, path], k[:, :, path], v[:, :, path], is_causal=True, scale=0.7)
        torch.testing.assert_close(attended[:, :, path], expected)


def test_long_sequences_cost_no_more_attention_than_unfolded_and_need_no_mask():
    rng = np.random.default_rng(0)
    tree = build_tree([np.concatenate([[1], [row], rng.integers(50, size=4094)]) for row in range(8)])
    tiles = attention.TreeMask.of(tree, torch.device("cpu")).attend.tiles
    assert [(len(tile.queries), len(tile.keys), tile.visible) for tile in tiles] == [(4096, 4096, None)] * 8


def test_the_mask_cannot_be_mistaken_for_a_dense_one():
    mask = attention.TreeMask.of(build_tree([np.array([1, 2, 3])]), torch.device("cpu"))
    with pytest.raises(RuntimeError, match="size"):
        torch.zeros(1, 1, 3, 3) + mask
