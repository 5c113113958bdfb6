"""What the three ways of scoring have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.prompts import Prompt, at_most
from ..metrics.precision_recall import LAMBDAS

# Raise it when a change alters a verdict, so that earlier sweeps do not compare and memoised verdicts are not reused.
RULES_VERSION = 2

# A sample is a mapping with `text`, and perhaps `token_ids`, `finish_reason` and `correct`.
Samples = Sequence[Mapping[str, Any]]
Scores = dict[str, Any]  # one prompt's figures. `curve` holds an array, and `accepted` one flag per sample.


class Scorer(ABC):
    kind: str
    settings: Any = None  # whatever else decides the figures

    def usable(self, prompts: list[Prompt], most: int | None = None) -> list[Prompt]:
        """At most `most` of the prompts that can be scored. Call this once, before sampling."""
        return at_most(prompts, most)

    @abstractmethod
    def score(self, prompt: Prompt, samples: Samples) -> Scores | None:
        """None leaves the prompt out."""

    def score_pooled(self, prompts: Sequence[Prompt], read: Any) -> dict[str, Scores]:
        """Figures that need all prompts at once, by prompt id. `read` gives a prompt's samples."""
        return {}

    def curve(self, mean: NDArray) -> NDArray:
        """Precision at each of `LAMBDAS`, from the mean over prompts of their `curve` scores."""
        return mean

    @abstractmethod
    def describe(self, budget: int) -> dict[str, str]:
        """What `precision` and `recall` mean here, for people."""

    def notes(self) -> list[str]:
        """What a reader of the figures must know."""
        return []


def recall_of(curve_precision: NDArray) -> NDArray:
    return np.asarray(curve_precision) / LAMBDAS
