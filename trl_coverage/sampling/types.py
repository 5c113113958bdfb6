"""What flows: requests go to a sampler, and samples come back."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from trl_coverage.data.prompts import Prompt

from .params import SamplingParams

UNKNOWN_TEMPERATURE = -1.0  # of samples that were saved without one
# Our reasons for a sample's end, and those of common servers.
_WAS_CUT_OFF = dict.fromkeys(("length", "max_tokens"), True) | dict.fromkeys(
    ("eos", "stop", "eos_token", "stop_sequence", "end_turn"), False
)


_PLACE = {"prompt_index", "temperature", "sample_index"}
_ABSENT: tuple[object, ...] = (None, [], {})


@dataclass(frozen=True)
class Request:
    """Some of the samples of one prompt."""

    prompt_index: int
    prompt: Prompt  # in the format that the model gets
    params: SamplingParams
    sample_indices: Sequence[int]

    def stream(self, owner: int | str) -> np.random.Generator:
        """Each sample has its own, by its index, so nothing else that is drawn changes it."""
        name = f"{self.params.seed} {self.prompt.id} {self.params.temperature!r} {owner}"
        return np.random.default_rng(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest()))


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One continuation of a prompt. One from a server or a file has only some of these fields."""

    prompt_index: int = 0  # as in its request
    temperature: float
    sample_index: int
    text: str  # without the end token or the stop string
    token_ids: list[int] = field(default_factory=list)  # all that was drawn, those two included
    logprob: float | None = None  # of `token_ids` under the distribution drawn from; at T = 0, under the model at T = 1
    finish_reason: str | None = None  # ours are "eos", "stop" and "length"
    statistics: dict[str, float] = field(default_factory=dict)  # whatever was asked for, at T above 0
    correct: bool | float | None = None  # a file's own verdict or reward
    rating: float | None = None

    @property
    def was_cut_off(self) -> bool | None:
        """By the length limit. None where it does not say."""
        return _WAS_CUT_OFF.get(str(self.finish_reason).lower())

    def contents(self) -> dict[str, object]:
        """The fields that it has, but for those that say which sample it is."""
        return {name: value for name, value in vars(self).items() if name not in _PLACE and value not in _ABSENT}


class Sampler(Protocol):
    def draw(self, requests: Sequence[Request]) -> Iterator[list[Sample]]:
        """Samples in any order, as they end. A prompt's requests should stand together."""


@dataclass(frozen=True)
class ModelIdentity:
    """All about a model that decides what is drawn. A moved folder is the same model; a retrained one is not."""

    model: str
    adapter: str | None
    dtype: str
    load_in_4bit: bool
    end_tokens: list[int]


@dataclass(frozen=True)
class ServedIdentity:
    served_model: str
    served_root: str | None = None  # the weights behind that name, if the server says
