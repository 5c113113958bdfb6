"""A way to sample from a run, as results name it."""

from pathlib import Path
from typing import Self

from trl_coverage.core.records import Record
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.sampling.variants import Variant

from .search_keys import Cuts

OWN_MODEL = Variant()


class Settings(Record):
    temperature: float
    top_p: float | None
    top_k: int | None
    min_p: float | None
    blend: float
    checkpoint: str | None

    @classmethod
    def of(cls, temperature: float, cuts: Cuts | SamplingParams, variant: Variant = OWN_MODEL) -> Self:
        return cls(temperature=temperature, top_p=cuts.top_p, top_k=cuts.top_k, min_p=cuts.min_p, **variant._asdict())

    @property
    def variant(self) -> Variant:
        return Variant(self.checkpoint, self.blend)

    @property
    def label(self) -> str:
        parts = [Path(self.checkpoint).name] if self.checkpoint else []
        parts += [f"blend {self.blend:g}"] * (self.blend != 1)
        parts += [f"{name} {value:g}" for name in Cuts._fields if (value := getattr(self, name))]
        return ", ".join([*parts, f"T = {self.temperature:g}"])
