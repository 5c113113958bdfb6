"""`group_by_prompt` keeps the rows of a prompt in one batch."""

import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import completions
from tests.support.training import KillAfter, Killed, sft, weights_of
from trl_coverage import CoverageSFTConfig
from trl_coverage.errors import SetupError
from trl_coverage.training.sft.prompt_groups import PromptGroupSampler


def grouped(sizes, batch_size):
    rows = [
        {"input_ids": [group, 1, copy], "labels": [-100, -100, copy]}
        for group, size in enumerate(sizes)
        for copy in range(size)
    ]
    return PromptGroupSampler(Dataset.from_list(rows), batch_size, seed=0), [row["input_ids"][0] for row in rows]


@given(st.lists(st.integers(1, 20), min_size=1, max_size=12), st.integers(1, 9))
def test_grouping_visits_every_row_once(sizes, batch_size):
    sampler, _ = grouped(sizes, batch_size)
    assert sorted(sampler) == list(range(sum(sizes))) == list(range(len(sampler)))


def test_groups_that_can_fill_batches_are_not_split_and_each_epoch_differs():
    sampler, group_of = grouped([5, 3, 6, 2, 8, 4, 4] * 3, 8)
    first = list(sampler)
    assert len({(group_of[row], at // 8) for at, row in enumerate(first)}) == 21
    assert list(sampler) == first
    sampler.set_epoch(1)
    assert list(sampler) != first


def test_group_by_prompt_in_training_resumes_within_a_later_epoch(tiny):
    rows = [{"prompt": f"{at % 4}?", "completion": row["completion"]} for at, row in enumerate(completions(16))]

    def build(**extra):
        saving = {"save_strategy": "steps", "save_steps": 6, "num_train_epochs": 3, "train_sampling_strategy": "random"}
        return sft(tiny, rows, group_by_prompt=True, per_device_train_batch_size=4, **saving, **extra)

    whole = build(output_dir="whole")
    assert all(len(batch["input_ids"][:, 0].unique()) == 1 for batch in whole.get_train_dataloader())
    whole.train()
    assert whole.train_sampler.epoch == 2
    with pytest.raises(Killed):
        build(callbacks=[KillAfter(6)]).train()
    resumed = build()
    resumed.train(resume_from_checkpoint=True)
    torch.testing.assert_close(weights_of(resumed.model), weights_of(whole.model), rtol=0, atol=0)


def test_group_by_prompt_refuses_what_it_cannot_order(tiny):
    with pytest.raises(SetupError, match="packing"):
        CoverageSFTConfig(group_by_prompt=True, packing=True)
    with pytest.raises(SetupError, match="stream"):
        sft(
            tiny,
            Dataset.from_list(completions(16)).to_iterable_dataset(),
            group_by_prompt=True,
            max_steps=1,
            train_sampling_strategy="random",
        )
