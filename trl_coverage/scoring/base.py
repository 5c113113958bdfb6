"""What the three ways of scoring have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue
from transformers import TrainerState

from trl_coverage.data.prompts import Prompt, at_most
from trl_coverage.sampling.types import Sample

from .precision_recall import LAMBDAS

# Raise it when a change alters a verdict, so that earlier sweeps do not compare and memoised verdicts are not reused.
RULES_VERSION = 2

Samples = Sequence[Sample]
ReadSamples = Callable[[Prompt], Samples]


class Drawn(NamedTuple):
    prompt: Prompt
    samples: Samples


@dataclass
class PromptScores:
    figures: dict[str, float]
    accepted: NDArray | None = None  # one flag per sample
    curve: NDArray | None = None  # whatever the scorer's `curve` needs the mean of
    classes: NDArray | None = None  # each sample's class of meaning, where variety is measured


class Meanings(NamedTuple):
    """What each means under a scorer, for people."""

    precision: str
    recall: str


class Scorer(ABC):
    kind: str
    settings: JsonValue = None  # whatever else decides the figures

    def usable(self, prompts: list[Prompt], most: int | None = None) -> list[Prompt]:
        """At most `most` of the prompts that can be scored. Call this once, before sampling."""
        return at_most(prompts, most)

    def look_ahead(self, drawn: Sequence[Drawn]) -> None:  # noqa: B027
        """These are scored next. A scorer with a model can have it read them all in one batch."""

    @abstractmethod
    def score(self, prompt: Prompt, samples: Samples) -> PromptScores | None:
        """None leaves the prompt out."""

    def score_pooled(self, prompts: Sequence[Prompt], read: ReadSamples) -> dict[str, PromptScores]:
        """Figures that need all prompts at once, by prompt id. `read` gives a prompt's samples."""
        return {}

    def start_over(self, trainer_state: TrainerState | None = None) -> None:  # noqa: B027
        """Forget what earlier samples added to the notes."""

    def curve(self, mean: NDArray) -> NDArray:
        """Precision at each of `LAMBDAS`, from the mean over prompts of their `curve` scores."""
        return mean

    @abstractmethod
    def describe(self, budget: int) -> Meanings: ...

    @property
    def sees_variety(self) -> bool:
        """Whether its recall is worth steering by. Otherwise `distinct` takes its place."""
        return True

    def notes(self) -> list[str]:
        """What a reader of the figures must know."""
        return []


def recall_of(curve_precision: NDArray) -> NDArray:
    return np.asarray(curve_precision) / LAMBDAS
