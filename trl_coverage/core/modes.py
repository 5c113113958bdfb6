"""Using a model without leaving a trace on it, or on the random state."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def in_mode(model: torch.nn.Module | None, training: bool) -> Iterator[None]:
    """Afterwards each module is as it was, even where they differed."""
    before = {module: module.training for module in model.modules()} if model is not None else {}
    keep_four_bits_trainable(module for module, was_training in before.items() if was_training)
    try:
        for module, was_training in before.items():
            if was_training != training:
                module.training = training
        yield
    finally:
        for module, was_training in before.items():
            if module.training != was_training:
                module.training = was_training


def keep_four_bits_trainable(modules: Iterable[torch.nn.Module]) -> None:
    """On some CPUs, bitsandbytes repacks a layer at its first pass in evaluation mode. No gradient crosses it again."""
    for module in modules:
        if "support_avx512bf16_for_cpu" in vars(module):
            vars(module)["support_avx512bf16_for_cpu"] = False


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


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for each new shape, which takes longer than a whole step, and ours seldom repeat."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def compute_dtype(states: torch.Tensor) -> torch.dtype:
    """What a matrix product of these would run in."""
    kind = states.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else states.dtype
