"""What is asked of the sampler, and what it returns."""

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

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

    def problems(self) -> Iterator[str]:
        yield from count_problems("max_new_tokens", self.max_new_tokens)
        if not all(isinstance(text, str) for text in self.stop):
            yield f"`stop` must be a list of strings; got {list(self.stop)!r}."
        if "" in self.stop:
            yield "`stop` holds an empty string, which would end every sample at once."
        if not _is_a(Integral, self.seed):
            yield f"`seed` must be a whole number; got {self.seed!r}."
        if self.top_k is not None:
            yield from count_problems("top_k", self.top_k, otherwise=", or None for no limit")
        if self.top_p is not None and not (_is_a(Real, self.top_p) and 0 < self.top_p <= 1):
            yield f"`top_p` must be in (0, 1]; got {self.top_p!r}."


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


def stop_strings(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    """A lone string is one stop string, not one per character."""
    if stop is None:
        return ()
    return (stop,) if isinstance(stop, str) or not isinstance(stop, Iterable) else tuple(stop)


def first_stop(text: str, stop: Sequence[str]) -> int | None:
    """Where the first stop string begins."""
    return min((at for each in stop if (at := text.find(each)) >= 0), default=None)


def count_problems(name: str, value: int, least: int = 1, otherwise: str = "") -> Iterator[str]:
    if not _is_a(Integral, value):
        yield f"`{name}` must be a whole number{otherwise}; got {value!r}."
    elif value < least:
        yield f"`{name}` must be at least {least}{otherwise}; got {value}."


def grid_problems(temperatures: Sequence[float], num_samples: int) -> Iterator[str]:
    if isinstance(temperatures, str) or not isinstance(temperatures, Collection):
        yield f"`temperatures` must be a list of numbers; got {temperatures!r}."
    elif len(temperatures) > MOST_TEMPERATURES:
        yield f"There are {len(temperatures):,} temperatures, and the limit is {MOST_TEMPERATURES}."
    elif not len(temperatures) or not all(_is_a(Real, each) and 0 <= each < math.inf for each in temperatures):
        yield f"`temperatures` must be one or more numbers, each at least 0; got {list(temperatures)}."
    elif len(set(temperatures)) < len(temperatures):
        yield f"`temperatures` has a value twice: {list(temperatures)}."
    if not _is_a(Integral, num_samples):
        yield from count_problems("num_samples", num_samples)
    elif not 1 <= num_samples <= MOST_SAMPLES:
        yield f"`num_samples` must be at least 1, and at most {MOST_SAMPLES:,}; got {num_samples}."


def _is_a(kind: type, value: object) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def total_problems(samples: int) -> Iterator[str]:
    if samples > MOST_SAMPLES_IN_ALL:
        yield f"That is {samples:,} samples in all, and the limit is {MOST_SAMPLES_IN_ALL:,}. Use fewer prompts."
