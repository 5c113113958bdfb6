"""The comparison with the padded path lets rounding pass, and catches each way of getting a tree wrong."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.models import make_model
from trl_coverage.prefixes.comparison import disagreement, runs_on_trees


def verdict(model):
    return disagreement(model, model, model.device)


def ignore_positions(model):
    model.model.register_forward_pre_hook(lambda _, args, call: (args, call | {"position_ids": None}), with_kwargs=True)


def ignore_the_mask(model):
    def plain(_, args, call):
        return args, call | {"attention_mask": torch.ones_like(call["input_ids"])}

    model.model.register_forward_pre_hook(plain, with_kwargs=True)


def mix_neighbours(model):
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: out + torch.cat([out[:, :1], out[:, :-1]], 1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", [None, ignore_positions, ignore_the_mask, mix_neighbours])
def test_a_real_model_passes_until_it_is_given_a_fault(judge, dtype, fault):
    model = AutoModelForCausalLM.from_pretrained(judge, dtype=dtype)
    if fault is None:
        assert verdict(model) is None
    else:
        fault(model)
        assert "does not give the padded path's logits" in verdict(model)


def test_a_slight_leak_is_caught_in_float32():
    model = make_model()
    model.model.norm.register_forward_hook(
        lambda _, __, out: out + 0.02 * torch.cat([out[:, :1], out[:, :-1]], 1).cumsum(1)
    )
    assert "differ by" in verdict(model)


def test_it_runs_once_for_a_model_and_leaves_no_trace():
    model, calls = make_model(attention_dropout=0.5).train(), []
    model.register_forward_hook(lambda *_: calls.append(1))
    state = torch.get_rng_state()
    assert runs_on_trees(model, 100) and runs_on_trees(model, 10) and len(calls) == 3
    assert model.training and torch.equal(state, torch.get_rng_state())
