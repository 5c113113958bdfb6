"""A large vocabulary never gets full logits, whatever the loss or the callback."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from tests.support.models import save_tiny_model
from tests.support.training import dpo, sft


class Allocations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.largest = self.total = self.products = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        sizes = [each.nbytes for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self.largest, self.total = max([self.largest, *sizes]), self.total + sum(sizes)
        self.products += "mm" in operation.__name__
        return result


def test_a_150k_vocabulary_takes_no_more_memory_or_matrix_products_than_stock():
    folder, rows = save_tiny_model("wide", vocab_size=150_000, hidden_size=8), [{"text": "abcd" * 32}] * 4

    def measure(**settings):
        trainer = sft(AutoModelForCausalLM.from_pretrained(folder), rows, **settings)
        with Allocations() as allocations:
            trainer.train()
        return allocations

    ours, stock = measure(loss_type="lambda_pr", share_prefixes=False), measure(trainer=SFTTrainer, config=SFTConfig)
    assert ours.largest == stock.largest < 4 * 128 * 150_000 * 4 / 2
    assert ours.products == stock.products
    assert ours.total < 1.01 * stock.total


def peak_of(trainer):
    """The most bytes that tensors made in training held at one time."""
    with torch.profiler.profile(profile_memory=True) as profile:
        trainer.train()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return int(torch.tensor([event.nbytes() for event in events if event.name() == "[memory]"]).cumsum(0).max())


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("loss_type", ["gem", "cal_dpo"])
def test_the_peak_stays_at_stocks(loss_type, share):
    folder = save_tiny_model("wide", vocab_size=150_000, hidden_size=8)
    if loss_type == "gem":
        make, stock, rows = sft, {"trainer": SFTTrainer, "config": SFTConfig}, [{"text": each * 32} for each in "abcd"]
    else:  # with the drift callback
        rows = [{"prompt": each, "chosen": "x" * 16, "rejected": "y" * 16} for each in "abcd"]
        make, stock = dpo, {"trainer": DPOTrainer, "config": DPOConfig}
    assert (
        0
        < peak_of(make(folder, rows, loss_type=loss_type, share_prefixes=share))
        < 1.05 * peak_of(make(folder, rows, **stock))
    )
