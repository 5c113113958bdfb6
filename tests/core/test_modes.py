"""Using a model leaves its modes and the random state as they were."""

import random

import numpy as np
import torch

from trl_coverage.core.modes import in_mode, keeping_random_state


def test_each_module_gets_its_own_mode_back():
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Dropout().eval())
    with in_mode(model, training=False):
        assert [module.training for module in model.modules()] == [False, False, False]
        model[1].train()
    assert [module.training for module in model.modules()] == [True, True, False]


def test_draws_inside_the_block_are_drawn_again_after_it():
    with keeping_random_state():
        inside = random.random(), np.random.random(), torch.rand(1).item()
    assert (random.random(), np.random.random(), torch.rand(1).item()) == inside
