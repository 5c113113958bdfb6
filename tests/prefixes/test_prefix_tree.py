"""Folding batches of any shape into a prefix tree, and attending over it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
from trl.trainer.utils import add_fused_lm_head

from tests.support.models import make_model
from tests.support.training import relative_error
from trl_coverage.prefixes import attention, forward
from trl_coverage.prefixes.tree import build_tree

# So few tokens that sequences often share starts, repeat, or contain one another.
SEQUENCES = st.lists(st.lists(st.integers(4, 6), min_size=1, max_size=9), min_size=1, max_size=7)
FIELDS = ("log_probs", "entropy", "mean_logits", "is_top1", "log_sum_sq_probs")


@given(SEQUENCES)
def test_the_tree_has_each_distinct_prefix_once(sequences):
    tree = build_tree([np.array(each) for each in sequences])
    prefix_of = {
        node: tuple(s[: at + 1]) for s, path in zip(sequences, tree.paths, strict=True) for at, node in enumerate(path)
    }
    assert sorted(prefix_of.values()) == sorted({tuple(s[:end]) for s in sequences for end in range(1, len(s) + 1)})
    for node, prefix in prefix_of.items():
        assert (tree.tokens[node], tree.depths[node]) == (prefix[-1], len(prefix) - 1)
        for other, longer in prefix_of.items():
            assert (node <= other < tree.ends[node]) == (longer[: len(prefix)] == prefix)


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


@pytest.fixture(scope="module")
def models():
    stock, shared, skipped = make_model(num_key_value_heads=2), make_model(num_key_value_heads=2), []
    for model in (stock, shared):
        add_fused_lm_head(model, outputs=FIELDS)
    forward.install(shared, skipped.append)
    return stock, shared, skipped


def outputs_and_gradients(model, batch):
    model.zero_grad()
    output = model(**batch, fused_lm_head=True)
    weights = torch.arange(1.0, output.log_probs.numel() + 1).view_as(output.log_probs)  # copies of a row differ
    (output.log_probs * weights).sum().backward()
    return dict(output), {name: parameter.grad for name, parameter in model.named_parameters()}


@given(SEQUENCES, st.randoms(use_true_random=False), st.sampled_from(["padded", "padding_free", "packed"]))
def test_any_batch_gives_the_padded_paths_outputs_and_gradients(models, sequences, rng, layout):
    rows = [{"input_ids": ids, "labels": [rng.choice([token, token, -100]) for token in ids]} for ids in sequences]
    rows.append({"input_ids": [4, 5], "labels": [-100, 5]})
    if layout == "packed":
        groups = [rows[start : start + 3] for start in range(0, len(rows), 3)]
        rows = [{key: [value for row in group for value in row[key]] for key in rows[0]} for group in groups]
        rows = [
            row | {"seq_lengths": [len(each["labels"]) for each in group]}
            for row, group in zip(rows, groups, strict=True)
        ]
    batch = DataCollatorForLanguageModeling(
        0, padding_free=layout == "padding_free", pad_to_multiple_of=rng.choice([None, 8])
    )(rows)
    (expected, expected_gradients), (output, gradients) = (outputs_and_gradients(model, batch) for model in models[:2])
    torch.testing.assert_close(output, expected, rtol=1e-4, atol=1e-5)
    assert relative_error(gradients, expected_gradients) < 1e-5 and not models[2]


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ({"attention_mask": torch.tensor([[0, 1, 1], [1, 1, 1]])}, "not plain padding on the right"),
        ({"attention_mask": torch.tensor([[1, 0, 0], [1, 1, 1]])}, "labels on padding"),
        ({"position_ids": torch.tensor([[3, 4, 5], [0, 1, 2]])}, "its own positions"),
        ({"labels": torch.full((2, 3), -100)}, "no labels"),
        ({"token_type_ids": torch.zeros(2, 3, dtype=torch.long)}, "other inputs (token_type_ids)"),
    ],
)
def test_unusual_batches_take_the_stock_path(models, extra, reason):
    stock, shared, skipped = models
    tokens = torch.tensor([[4, 5, 6], [4, 5, 7]])
    batch = {"input_ids": tokens, "labels": tokens, "fused_lm_head": True} | extra
    assert torch.equal(shared(**batch).log_probs, stock(**batch).log_probs) and reason in skipped.pop()
