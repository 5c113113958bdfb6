"""The settings that a search can try, and which of them are alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trl_coverage.sampling.variants import Variant
from trl_coverage.studies.sweep.search_keys import Cuts

LEVERS = ("decoder", "checkpoint", "blend")
# How far each coordinate moves before two settings have little in common.
TEMPERATURE_SCALE, CUT_SCALE, BLEND_SCALE, CHECKPOINT_SCALE = 0.4, 1.5, 0.6, 1.2
COLDEST = 0.15  # greedy decoding is much like this


class Setting(NamedTuple):
    variant: Variant
    cuts: Cuts
    temperature: float


@dataclass(frozen=True)
class Space:
    """Settings go by their place in `settings`, which begins with the temperatures alone."""

    variants: Sequence[Variant]  # the run's own model first, and checkpoints in the order of their steps
    decoders: Sequence[Cuts]  # the plain one first
    temperatures: Sequence[float]  # rising

    @cached_property
    def settings(self) -> list[Setting]:
        return [Setting(*each) for each in product(self.variants, self.decoders, self.temperatures)]

    @property
    def plain(self) -> NDArray:
        return np.arange(len(self.temperatures))

    def cooler_than(self, setting: int) -> range:
        """The same but for the temperature, warmest first."""
        return range(setting - 1, setting - 1 - setting % len(self.temperatures), -1)

    @cached_property
    def levers(self) -> NDArray:
        """[settings, LEVERS] which each one pulls."""
        return np.array(
            [
                (s.cuts != self.decoders[0], s.variant.checkpoint is not None, s.variant.blend != 1)
                for s in self.settings
            ]
        )

    @cached_property
    def coordinates(self) -> NDArray:
        """[settings, any] in which near settings have like figures."""
        earlier = [*dict.fromkeys(each.checkpoint for each in self.variants if each.checkpoint)]
        progress = {name: math.log((at + 1) / (len(earlier) + 1)) for at, name in enumerate([*earlier, None])}
        scale = abs(min(progress.values())) or 1
        return np.array(
            [
                [
                    math.log(max(temperature, COLDEST)) / TEMPERATURE_SCALE,
                    variant.blend / BLEND_SCALE,
                    progress[variant.checkpoint] / scale / CHECKPOINT_SCALE,
                    *(each / CUT_SCALE for each in _strengths(cuts)),
                ]
                for variant, cuts, temperature in self.settings
            ]
        )


def _strengths(cuts: Cuts) -> list[float]:
    """Roughly 1 for a hard cut. First their sum, since all cuts do much the same."""
    each = [
        2 / math.log2(cuts.top_k + 1) if cuts.top_k else 0,
        2 * (1 - (cuts.top_p or 1)) ** 0.5,
        2 * (cuts.min_p or 0) ** 0.25,
    ]
    return [sum(each), *(strength / 2 for strength in each)]
