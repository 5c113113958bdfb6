"""Timing contenders side by side."""

import ctypes
import gc
import re
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from peft import LoraConfig
from transformers import PreTrainedModel

from trl_coverage.compat.products import quick_products

from .types import Speed


class Turn(NamedTuple):
    work: Callable[[], object]
    amount: int  # of real tokens, or of prompts


class Result(NamedTuple):
    """One contender's."""

    amounts: Sequence[int]  # of each turn
    seconds: Sequence[float]
    peak_bytes: float

    @property
    def rate(self) -> float:
        return sum(self.amounts) / sum(self.seconds)


def speed_among(job: str, results: Mapping[str, Result], share_of_peak: float, asides: Collection[str]) -> Speed:
    """Of `ours`, against the fastest of the others that is not among the `asides`."""
    peer = max((name for name in results if name not in ("ours", *asides)), key=lambda name: results[name].rate)
    ratios = {name: each.rate / results[peer].rate for name, each in results.items() if name != peer}
    memory = results["ours"].peak_bytes / results[peer].peak_bytes
    return Speed(job, peer, ratios.pop("ours"), memory, share_of_peak, ratios)


def lora() -> LoraConfig:
    return LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")


@dataclass
class Track:
    model: PreTrainedModel
    turns: int  # that are timed

    @property
    def on_gpu(self) -> bool:
        return self.model.device.type == "cuda"

    def race(
        self,
        job: str,
        contenders: Mapping[str, Sequence[Turn]],
        operations: Callable[[], float],
        asides: Collection[str] = (),
    ) -> Speed:
        """Between `ours`, its peers and `asides`. The first turn of each warms up, and gives memory.

        They take turns in rotating order, so that a machine whose speed drifts slows all alike.
        """
        peaks = {name: self._peak_bytes(turns[0].work) for name, turns in contenders.items()}
        names, times = list(contenders), {name: list[float]() for name in contenders}
        for turn in range(1, len(contenders["ours"])):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                times[name].append(self._seconds(contenders[name][turn].work))
        results = {
            name: Result([turn.amount for turn in turns[1:]], times[name], peaks[name])
            for name, turns in contenders.items()
        }
        return speed_among(job, results, operations() / sum(times["ours"]) / self.peak_rate, asides)

    @cached_property
    def peak_rate(self) -> float:
        """Floating-point operations a second in a large matrix product."""
        size = 4 * self.model.config.hidden_size
        square = torch.randn(size, size, device=self.model.device, dtype=self.model.dtype)
        with quick_products(self.model.device):
            return 2 * size**3 / min(self._seconds(lambda: square @ square) for _ in range(24))

    def operations(self, nodes: int, attended: int, predictions: int, passes: int) -> float:
        """What a prefix tree needs. Each pass, forward or back to the inputs, costs two operations per weight."""
        config = self.model.config
        body = sum(p.numel() for p in self.model.base_model.layers.parameters())
        attention = 2 * config.hidden_size * config.num_hidden_layers
        return 2 * passes * (body * nodes + attention * attended + config.hidden_size * config.vocab_size * predictions)

    def _seconds(self, work: Callable[[], object]) -> float:
        wait = torch.cuda.synchronize if self.on_gpu else torch.cpu.synchronize
        wait()
        start = time.perf_counter()
        work()
        wait()
        return time.perf_counter() - start

    def _peak_bytes(self, work: Callable[[], object]) -> float:
        """The weights, plus the most that `work` adds to them. On the CPU it is known only under Linux."""
        weights = sum(parameter.nbytes for parameter in self.model.parameters())
        gc.collect()
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            work()
            return weights + torch.cuda.max_memory_allocated() - before
        if sys.platform != "linux":
            work()
            return np.nan
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _resident("VmRSS")
        work()
        return weights + _resident("VmHWM") - before


def _resident(kind: str) -> int:
    return 1024 * int(re.findall(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
