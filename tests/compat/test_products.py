"""Rerouted matrix products against float64, in every layout that reaches them."""

from itertools import product

import pytest
import torch
from torch.profiler import profile

from trl_coverage.compat import products
from trl_coverage.compat.products import quick_products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build has no oneDNN")

LAYOUTS = {
    "by rows": lambda rows, columns: torch.randn(rows, columns),
    "by columns": lambda rows, columns: torch.randn(columns, rows).T,
    "lower rows": lambda rows, columns: torch.randn(rows + 3, columns)[3:],
    "some columns": lambda rows, columns: torch.randn(rows, columns + 5)[:, 2:-3],
    "one row repeated": lambda rows, columns: torch.randn(columns).expand(rows, columns),
}


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(products, "onednn_is_faster", lambda: True)
    torch.manual_seed(0)


def is_rerouted():
    with profile() as seen:
        torch.randn(4, 256) @ torch.randn(256, 256)
    return any("_linear_pointwise" in event.name for event in seen.events())


@pytest.mark.parametrize(("rows", "depth", "columns"), [(0, 256, 256), (1, 256, 300), (33, 256, 256), (2100, 256, 8)])
def test_every_form_gives_the_product(rows, depth, columns):
    for make_left, make_right, make_other in product(LAYOUTS.values(), repeat=3):
        left, right, other = make_left(rows, depth), make_right(depth, columns), make_other(rows, columns)
        exact, bias = left.double() @ right.double(), make_other(columns, 2)[:, 0]
        with quick_products("cpu"):
            found = [
                (left @ right, exact),
                (torch.mm(left, right, out=torch.empty(rows, columns + 1)[:, 1:]), exact),
                (torch.mm(left, right, out=torch.empty(0)), exact),
                (torch.addmm(bias, left, right), exact + bias),
                (torch.addmm(bias.contiguous(), left, right), exact + bias),
                (torch.addmm(other, left, right), exact + other),
                (torch.addmm(bias, left, right, beta=2, alpha=3), 3 * exact + 2 * bias),
                (other.clone().addmm_(left, right), exact + other),
                (other.clone().addmm_(left, right, alpha=-1), other - exact),
            ]
        for value, expected in found:
            assert value.shape == expected.shape and torch.allclose(value.double(), expected, rtol=0, atol=5e-4)


def test_gradients_are_those_of_float64():
    layer, states = torch.nn.Linear(256, 320), torch.randn(3, 90, 256, requires_grad=True)
    with quick_products("cpu"):
        found = torch.autograd.grad(layer(states).sin().sum(), [states, *layer.parameters()])
    exact = states.detach().double().requires_grad_()
    expected = torch.autograd.grad(layer.double()(exact).sin().sum(), [exact, *layer.parameters()])
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 1e-6 * theirs.norm()


def test_other_types_and_mistakes_are_left_to_pytorch():
    square = torch.randn(256, 256)
    with quick_products("cpu"):
        assert (square.double() @ square.double()).dtype == torch.float64
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            square[:, 1:] @ square


def test_it_lasts_as_long_as_any_block_and_no_longer():
    first, second = quick_products("cpu"), quick_products("cpu")
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert is_rerouted()
    second.__exit__(None, None, None)
    assert not is_rerouted()
    with pytest.raises(KeyError), quick_products("cpu"):
        raise KeyError
    assert not is_rerouted()


def test_a_user_can_turn_it_off(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with quick_products("cpu"):
        assert not is_rerouted()
