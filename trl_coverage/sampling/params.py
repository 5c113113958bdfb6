"""The settings of a decoder: as recipe keys, as what they do to the logits, and in the words of each server."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Self

import numpy as np
import torch
from pydantic import JsonValue
from torch import Tensor

from trl_coverage.core.keys import count_problems, is_number, key


@dataclass(kw_only=True)
class SamplingKeys:
    """Each is a field of `SamplingParams`."""

    max_new_tokens: int | None = key(None, "The most tokens per sample. By default, enough for every reference.")
    stop: list[str] | None = key(None, "Strings that end a sample. In a flag, \\n is a line break.")
    seed: int = key(0, "Seeds the samples. The choice and split of prompts do not depend on it.")
    top_k: int | None = key(None, "Draw from the k likeliest tokens only. Off by default.")
    top_p: float | None = key(None, "Draw from the nucleus of this mass only. Off by default.")
    min_p: float | None = key(None, "Draw only tokens with this share of the likeliest one's chance. Off by default.")

    def sampling_params(self, default_length: int) -> "SamplingParams":
        given = {each.name: getattr(self, each.name) for each in fields(SamplingKeys)}
        length = default_length if self.max_new_tokens is None else self.max_new_tokens
        given.update(max_new_tokens=length, stop=stop_strings(self.stop))
        return SamplingParams(**given)


@dataclass(frozen=True)
class SamplingParams:
    """Everything but the model and the prompt that decides what is drawn."""

    max_new_tokens: int
    stop: tuple[str, ...] = ()
    seed: int = 0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    stratified: int | None = None  # so many samples of a prompt make a set, in which they avoid each other
    temperature: float = field(default=1.0, kw_only=True)  # 0 is greedy

    def at(self, temperature: float) -> Self:
        return replace(self, temperature=float(temperature))

    @cached_property
    def untempered(self) -> Self:
        return self.at(1)

    @property
    def truncates(self) -> bool:
        return bool(self.top_k or (self.top_p or 1) < 1 or self.min_p)

    def truncate(self, scaled: Tensor) -> Tensor:
        """[B, V] the logits over the temperature, with -inf for each token that may not be drawn."""
        if self.top_k is not None and self.top_k < scaled.size(1):
            scaled = scaled.masked_fill(scaled < scaled.topk(self.top_k).values[:, -1:], -math.inf)
        if self.top_p is not None and self.top_p < 1:
            scaled = scaled.masked_fill(_beyond_nucleus(scaled.softmax(dim=1), self.top_p), -math.inf)
        if self.min_p:
            scaled = scaled.masked_fill(scaled < scaled.amax(dim=1, keepdim=True) + math.log(self.min_p), -math.inf)
        return scaled

    def problems(self) -> Iterator[str]:
        yield from count_problems("max_new_tokens", self.max_new_tokens)
        if not all(isinstance(text, str) for text in self.stop):
            yield f"`stop` must be a list of strings; got {list(self.stop)!r}."
        if "" in self.stop:
            yield "`stop` holds an empty string, which would end every sample at once."
        if not is_number(self.seed, Integral):
            yield f"`seed` must be a whole number; got {self.seed!r}."
        if self.top_k is not None:
            yield from count_problems("top_k", self.top_k, otherwise=", or None for no limit")
        if self.top_p is not None and not (is_number(self.top_p, Real) and 0 < self.top_p <= 1):
            yield f"`top_p` must be in (0, 1]; got {self.top_p!r}."
        if self.min_p is not None and not (is_number(self.min_p, Real) and 0 <= self.min_p <= 1):
            yield f"`min_p` must be in [0, 1]; got {self.min_p!r}."

    def for_transformers(self) -> dict[str, JsonValue]:
        """Each neutral value is spelt out, because an unset one is filled from the model's config or with top-k 50.

        The length is left to the caller, here and for vLLM: a study's limit would cut real replies short.
        """
        settings: dict[str, JsonValue] = {"do_sample": self.temperature > 0, "num_beams": 1, "repetition_penalty": 1.0}
        settings |= {"no_repeat_ngram_size": 0, "min_new_tokens": 0}  # which also overrides `min_length`
        settings |= {"suppress_tokens": [], "begin_suppress_tokens": []}
        if self.temperature > 0:
            settings |= self._distribution(no_top_k=0) | {"typical_p": 1.0, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0}
        return settings | ({"stop_strings": [*self.stop]} if self.stop else {})

    def for_vllm(self) -> dict[str, JsonValue]:
        """What vLLM would otherwise take from the model's generation config, and the two penalties."""
        settings = self._distribution(no_top_k=-1)
        settings |= {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
        return settings | ({"stop": [*self.stop]} if self.stop else {})

    def _distribution(self, no_top_k: int) -> dict[str, JsonValue]:
        cuts = {"top_k": self.top_k or no_top_k, "top_p": self.top_p or 1.0, "min_p": self.min_p or 0.0}
        return {"temperature": self.temperature, **cuts}


def _beyond_nucleus(chances: Tensor, mass: float) -> Tensor:
    """[B, V] of equal chances at the edge, the lower tokens are inside."""
    if chances.device.type == "cpu":  # NumPy sorts bare values twenty times as fast
        ordered = torch.from_numpy(np.sort(chances.numpy(), axis=1)).flip(1)
    else:
        ordered = chances.sort(dim=1, descending=True).values
    inside = (ordered.cumsum(dim=1) - ordered < mass).sum(dim=1, keepdim=True).clamp(min=1)
    least = ordered.gather(1, inside - 1)
    beyond, after = chances < least, ordered.gather(1, inside.clamp(max=ordered.size(1) - 1))
    if (after == least).any():
        tied = chances == least
        beyond |= tied & (tied.cumsum(dim=1) > inside - (chances > least).sum(dim=1, keepdim=True))
    return beyond


def stop_strings(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    """A lone string is one stop string, not one per character."""
    if stop is None:
        return ()
    return (stop,) if isinstance(stop, str) or not isinstance(stop, Iterable) else tuple(stop)
