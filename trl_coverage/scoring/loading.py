"""Loading the small models that judge samples."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from trl_coverage.compat.model_internals import unsharded_loading
from trl_coverage.core.modes import keeping_random_state
from trl_coverage.errors import SetupError


class ModelMissing(SetupError):
    """Such as on a machine with no way to the Hub."""


@contextmanager
def loading(role: str, name: str) -> Iterator[None]:
    try:
        with unsharded_loading(), keeping_random_state():
            yield
    except (OSError, ValueError) as error:
        raise ModelMissing(f"The {role} model {name} cannot be loaded: {error}") from None


def quickest_dtype(device: str) -> torch.dtype:
    """bfloat16 is several times quicker where the hardware has it, and several times slower elsewhere."""
    native = torch.cpu.get_capabilities().get("avx512_bf16") if device == "cpu" else device.startswith("cuda")
    return torch.bfloat16 if native else torch.float32
