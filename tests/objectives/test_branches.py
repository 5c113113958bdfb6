"""`branch_gem`: GEM where a prompt's references part ways, and NLL elsewhere."""

import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oracle
from tests.support.data import completions
from tests.support.training import PLAIN, assert_same_steps, chunks, gradients_of, sft
from trl_coverage.errors import SetupError
from trl_coverage.objectives.branches import Branches

ROWS = [
    {
        "prompt": ["a?", "a longer one?", "b?"][at % 3],
        "completion": ["the cat", "the car", "a dog"][at % 4 % 3] + row["completion"],
    }
    for at, row in enumerate(completions(24))
]
SETTINGS = {"loss_type": "branch_gem", "branch_beta": 0.4}


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"share_prefixes": False},
        {"padding_free": True},
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8},
    ],
    ids=str,
)
def test_gradients_equal_float64_however_the_rows_are_batched(tiny, layout):
    steps = chunks([oracle.encode(**row) for row in ROWS], 8)
    expected = oracle.train_sft(tiny, steps, PLAIN["learning_rate"], **SETTINGS)
    assert_same_steps(gradients_of(sft(tiny, ROWS, **SETTINGS, **layout)), expected)


def test_packed_rows_give_the_same_gradient(tiny):
    whole = SETTINGS | {"per_device_train_batch_size": len(ROWS)}
    assert_same_steps(
        gradients_of(sft(tiny, ROWS, packing=True, max_length=128, **whole)), gradients_of(sft(tiny, ROWS, **whole))
    )


@given(
    st.lists(st.tuples(st.integers(1, 2), st.lists(st.integers(0, 2), min_size=1, max_size=4)), min_size=1, max_size=9),
    st.booleans(),
)
def test_branches_are_those_of_a_plain_search(rows, on_the_left):
    every = [([7] * length + end, [False] * length + [True] * len(end)) for length, end in rows]

    def padded(values, filler):
        side = "left" if on_the_left else "right"
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, values)), True, filler, side)

    batch = {
        "input_ids": padded([ids for ids, _ in every], 0),
        "attention_mask": padded([[1] * len(ids) for ids, _ in every], 0),
    }
    batch["labels"] = batch["input_ids"].where(padded([mask for _, mask in every], False), -100)
    branches, mask = Branches.find(lambda: [batch]), batch["labels"][:, 1:] != -100
    expected = [flag for each in every for flag in oracle.at_branches(*each, every)]
    assert branches.in_batch(batch, mask)[mask].tolist() == expected
    assert branches.share == sum(expected) / len(expected)


def test_branches_are_found_across_sorted_runs(monkeypatch):
    monkeypatch.setattr("trl_coverage.objectives.branches.TOKENS_AT_ONCE", 50)
    ids = torch.tensor([[prompt, 5, 6 + (prompt < 30) * turn, 9] for turn in (0, 1) for prompt in range(100)])
    batches = [{"input_ids": each, "labels": each} for each in ids.split(7)]
    branches = Branches.find(lambda: batches)
    assert (len(branches.prefixes), branches.share) == (30, 60 / 600)


def test_data_that_it_cannot_work_on_is_refused(tiny):
    with pytest.raises(SetupError, match="would be plain NLL"):
        sft(tiny, 2 * ROWS[:3], **SETTINGS)
    with pytest.raises(SetupError, match="not a stream"):
        sft(tiny, Dataset.from_list(ROWS).to_iterable_dataset(), max_steps=1, **SETTINGS)
