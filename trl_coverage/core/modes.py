"""Using a model without leaving a trace on it, or on the random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def in_mode(model: torch.nn.Module | None, training: bool) -> Iterator[None]:
    """Afterwards each module is as it was, even where they differed."""
    before = {module: module.training for module in model.modules()} if model is not None else {}
    try:
        for module, was_training in before.items():
            if was_training != training:
                module.training = training
        yield
    finally:
        for module, was_training in before.items():
            if module.training != was_training:
                module.training = was_training


@contextmanager
def keeping_random_state() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = [torch.accelerator.current_device_index()] if torch.accelerator.is_available() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
