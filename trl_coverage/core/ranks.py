"""Working together across ranks."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from trl_coverage.errors import SetupError

if TYPE_CHECKING:
    from transformers import Trainer

T = TypeVar("T")


def has_accelerator() -> bool:
    return torch.accelerator.is_available() or "PJRT_DEVICE" in os.environ  # torch does not see TPUs


def from_every_replica(trainer: "Trainer", value: T) -> list[T]:
    """`value` from each data-parallel replica, in rank order. Every rank must call this."""
    return gather_object([value])[:: trainer.get_tp_size()]


def replica_position(trainer: "Trainer") -> tuple[int, int]:
    """This replica's index, and the number of replicas. Tensor-parallel ranks share one batch, so they count as one."""
    group = trainer.get_tp_size()
    return trainer.accelerator.process_index // group, trainer.accelerator.num_processes // group


def on_first_rank(action: Callable[[], T]) -> T:
    """Every rank must call this. The first one acts, and all get its result or raise its refusal."""
    outcome: T | SetupError | None = None
    if PartialState().is_main_process:
        try:
            outcome = action()
        except SetupError as error:
            outcome = error
    first = gather_object([outcome])[0]
    if isinstance(first, SetupError):
        raise first
    return first


@contextmanager
def held_by_first_rank(lock: AbstractContextManager[None]) -> Iterator[None]:
    with ExitStack() as stack:
        on_first_rank(lambda: stack.enter_context(lock))
        yield
