"""SIGTERM and Ctrl-C: ending with a message, or first reaching a point from which the work can go on."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from multiprocessing.util import register_after_fork
from types import FrameType

from trl_coverage.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 0.05  # `timeout` and its like signal the process and then its whole group


class PendingSignal:
    """Remembers the first signal. The second ends the work at once."""

    def __init__(self) -> None:
        self.number, self._time = 0, 0.0
        # A data loader's worker dies of a signal to the whole group, and would take the step with it.
        register_after_fork(self, lambda _: os.setpgrp())

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.number:
            self.number, self._time = number, time.monotonic()
            os.write(2, b"\nStopping once the work so far is saved. A second signal ends it at once.\n")
        elif time.monotonic() - self._time > _ECHO_SECONDS:
            raise Interrupted(number)


def raising_on_signals() -> AbstractContextManager[None]:
    return _handled_by(_raise)


def never_deferring() -> AbstractContextManager[None]:
    """To the blocks within, this handler is the program's own."""
    return _handled_by(partial(_raise))


@contextmanager
def deferring_signals() -> Iterator[PendingSignal]:
    """A signal that the block does not act on is raised at its end. Blocks may nest."""
    if outer := [each for each in map(signal.getsignal, _SIGNALS) if isinstance(each, PendingSignal)]:
        yield outer[0]
        return
    with _handled_by(pending := PendingSignal()):
        yield pending
    if pending.number:
        raise Interrupted(pending.number)


def _raise(number: int, frame: FrameType | None) -> None:
    raise Interrupted(number)


@contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """A signal that the program ignores, or handles itself, is left to it."""
    stock = (signal.SIG_DFL, signal.default_int_handler, _raise)
    allowed = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in allowed if signal.getsignal(number) in stock}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
