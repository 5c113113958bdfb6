"""What is asked of the sampler, and what it returns."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..limits import MOST_SAMPLES, MOST_SAMPLES_IN_ALL, MOST_TEMPERATURES


@dataclass(frozen=True)
class Sample:
    prompt_index: int
    temperature: float
    sample_index: int
    text: str  # without the end token or the stop string
    token_ids: list[int]  # all that was drawn, those two included
    logprob: float  # of `token_ids` under the distribution drawn from; at T = 0, under the model at T = 1
    finish_reason: str  # "eos", "stop" or "length"
    statistics: dict[str, float] = field(default_factory=dict)  # whatever was asked for, at T above 0


@dataclass(frozen=True)
class Decoding:
    """Everything but the model, the prompt and the temperature that decides what is drawn."""

    max_new_tokens: int
    stop: tuple[str, ...] = ()
    seed: int = 0
    top_k: int | None = None
    top_p: float | None = None

    def stop_in(self, text: str) -> int | None:
        """Where the first stop string begins."""
        return min((at for stop in self.stop if (at := text.find(stop)) >= 0), default=None)

    def problems(self) -> Iterator[str]:
        if self.max_new_tokens < 1:
            yield f"`max_new_tokens` must be at least 1; got {self.max_new_tokens}."
        if "" in self.stop:
            yield "`stop` holds an empty string, which would end every sample at once."
        if self.top_k is not None and self.top_k < 1:
            yield f"`top_k` must be at least 1, or None for no limit; got {self.top_k}."
        if self.top_p is not None and not 0 < self.top_p <= 1:
            yield f"`top_p` must be in (0, 1]; got {self.top_p}."


@dataclass(frozen=True)
class Request:
    """One sample to draw."""

    prompt_index: int
    prompt_ids: tuple[int, ...]
    prompt_key: str  # tells this prompt's random streams from every other's
    temperature: float
    sample_index: int


def random_stream(seed: int, prompt_key: str, temperature: float, sample_index: int) -> np.random.Generator:
    name = f"{seed} {prompt_key} {float(temperature)!r} {sample_index}"
    return np.random.default_rng(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest()))


def stop_strings(stop: str | Sequence[str] | None) -> tuple[str, ...]:
    """A lone string is one stop string, not one per character."""
    return (stop,) if isinstance(stop, str) else tuple(stop or ())


def grid_problems(temperatures: Sequence[float], num_samples: int) -> Iterator[str]:
    if len(temperatures) > MOST_TEMPERATURES:
        yield f"There are {len(temperatures):,} temperatures, and the limit is {MOST_TEMPERATURES}."
    elif not len(temperatures) or not all(0 <= temperature < math.inf for temperature in temperatures):
        yield f"`temperatures` must be one or more numbers, each at least 0; got {list(temperatures)}."
    elif len(set(temperatures)) < len(temperatures):
        yield f"`temperatures` has a value twice: {list(temperatures)}."
    if not 1 <= num_samples <= MOST_SAMPLES:
        yield f"`num_samples` must be at least 1, and at most {MOST_SAMPLES:,}; got {num_samples}."


def total_problems(samples: int) -> Iterator[str]:
    if samples > MOST_SAMPLES_IN_ALL:
        yield f"That is {samples:,} samples in all, and the limit is {MOST_SAMPLES_IN_ALL:,}. Use fewer prompts."
