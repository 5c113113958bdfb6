"""Attending over a prefix tree."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from tests.support.trees import SEQUENCES
from trl_coverage.prefixes.attention import TreeAttention, TreeMask
from trl_coverage.prefixes.chains import keys_of_chains
from trl_coverage.prefixes.tiles import TiledAttention, tiles_of
from trl_coverage.prefixes.tree import build_tree

CPU = torch.device("cpu")


@given(SEQUENCES, st.integers(1, 12))
def test_tiles_of_any_size_equal_causal_attention_on_each_sequence(sequences, most_merged):
    tree = build_tree([np.array(each) for each in sequences])
    mask = TreeMask.of(TiledAttention(tiles_of(tree, most_merged), CPU), CPU)
    q, k, v = torch.randn(3, 1, 2, len(tree.tokens), 4, generator=torch.Generator().manual_seed(0))
    attended = scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=0.7)
    for path in tree.paths:
        expected = scaled_dot_product_attention(q[:, :, path], k[:, :, path], v[:, :, path], is_causal=True, scale=0.7)
        torch.testing.assert_close(attended[:, :, path], expected)


def test_long_sequences_cost_no_more_attention_than_unfolded_and_need_no_mask():
    rng = np.random.default_rng(0)
    tree = build_tree([np.concatenate([[1], [row], rng.integers(50, size=4094)]) for row in range(8)])
    tiles = TreeAttention(tree, CPU).by_tiles.tiles
    assert [(len(tile.queries), len(tile.keys), tile.visible) for tile in tiles] == [(4096, 4096, None)] * 8


def test_the_mask_cannot_be_mistaken_for_a_dense_one():
    mask = TreeMask.of(TreeAttention(build_tree([np.array([1, 2, 3])]), CPU), CPU)
    with pytest.raises(RuntimeError, match="size"):
        torch.zeros(1, 1, 3, 3) + mask


@given(SEQUENCES, st.integers(0, 3))
def test_a_causal_mask_that_ends_at_a_chains_last_key_shows_each_node_its_own_sequence(sequences, cached):
    tree = build_tree([np.array(each) for each in sequences])
    sees = {}
    for start, keys in zip(tree.branches, keys_of_chains(tree, cached), strict=True):
        sees |= {key - cached: keys[: at + 1].tolist() for at, key in enumerate(keys) if key - cached >= start}
    for path in tree.paths:
        for at, node in enumerate(path):
            assert sees[node] == [*range(cached), *(cached + path[: at + 1])]


def test_tiles_run_without_cudnn_and_leave_its_switch_as_it_was(monkeypatch):
    seen, states = [], torch.zeros(1, 1, 3, 4)
    spy = lambda query, *_, **__: seen.append(torch.backends.cuda.cudnn_sdp_enabled()) or query  # noqa: E731
    monkeypatch.setattr("trl_coverage.prefixes.tiles.scaled_dot_product_attention", spy)
    TreeAttention(build_tree([np.array([1, 2, 3])]), CPU)(states, states, states)
    assert seen == [False] and torch.backends.cuda.cudnn_sdp_enabled()
