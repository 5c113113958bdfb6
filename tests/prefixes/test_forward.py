"""A batch of any shape gives the padded path's outputs and gradients on a prefix tree."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
from trl.trainer.utils import add_fused_lm_head

from tests.support.models import make_model
from tests.support.training import relative_error
from tests.support.trees import SEQUENCES
from trl_coverage.prefixes import forward

FIELDS = ("log_probs", "entropy", "mean_logits", "is_top1", "log_sum_sq_probs")


@pytest.fixture(scope="module")
def models():
    stock, shared, skipped = make_model(num_key_value_heads=2), make_model(num_key_value_heads=2), []
    for model in (stock, shared):
        add_fused_lm_head(model, outputs=FIELDS)
    with forward.on_prefix_trees(shared, skipped.append):
        yield stock, shared, skipped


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
