"""The keys that take a sweep beyond the temperature."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import NamedTuple

from trl_coverage.core.keys import is_number, key
from trl_coverage.sampling.params import SamplingParams


class Cuts(NamedTuple):
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None

    @property
    def mixes_orders(self) -> bool:
        """Engines disagree on whether `min_p` comes before the other two."""
        return bool(self.min_p and (self.top_k or (self.top_p or 1) < 1))


Names = list[str] | None | str  # in this order for TRL's parser
DEFAULT_CUTS = [Cuts(), Cuts(top_p=0.9), Cuts(top_p=0.75), Cuts(min_p=0.02), Cuts(min_p=0.1)]
DEFAULT_BLENDS = [0.5, 0.75, 1.0]
_OFF = Cuts(0, 1, 0)
_OR_SEVERAL = " Several values are tried against each other, and against no cut."


@dataclass(kw_only=True)
class SearchKeys:
    top_k: int | list[int | None] | None = key(None, f"Draw from the k likeliest tokens only.{_OR_SEVERAL}")
    top_p: float | list[float | None] | None = key(None, f"Draw from the nucleus of this mass only.{_OR_SEVERAL}")
    min_p: float | list[float | None] | None = key(
        None, f"Draw only tokens with this share of the likeliest one's chance.{_OR_SEVERAL}"
    )
    checkpoints: Names = key(None, "Also try these checkpoints, by step or folder, or `all` of the run's.")
    blends: list[float] | None = key(None, "Also try weights so far along the way from the starting model, in (0, 1].")
    stratified: bool = key(False, "Draw samples that avoid each other. Ordinary servers cannot.")
    search: bool = key(
        False,
        "Search decoders, checkpoints and blends. With three temperatures or more, it at most triples the samples.",
    )
    whole_frontier: bool = key(False, "Also measure a search's winner at every cooler temperature, at a further cost.")

    @property
    def explores(self) -> bool:
        return self.search or bool(self.checkpoints or self.blends) or any(len(each) > 1 for each in self._values())

    @property
    def fixed_cuts(self) -> Cuts:
        """Those with a single value, which hold for the temperatures alone too."""
        return Cuts(*(each[0] if len(each) == 1 else None for each in self._values()))

    @property
    def decoders(self) -> list[Cuts]:
        """The fixed cuts come first."""
        if self.search and all(each in ([], [off]) for each, off in zip(self._values(), _OFF, strict=True)):
            return [self.fixed_cuts, *DEFAULT_CUTS[1:]]
        top_k, top_p, min_p = (
            each if len(each) == 1 else [None, *(value for value in each if value != off)]
            for each, off in zip(self._values(), _OFF, strict=True)
        )
        plain = [Cuts(k, p) for k, p in product(top_k, top_p) if k or p]
        return [*dict.fromkeys([self.fixed_cuts, *plain, *(Cuts(min_p=each) for each in min_p if each)])]

    @property
    def asked_checkpoints(self) -> list[str]:
        return [str(each) for each in _listed(self.checkpoints)]

    def search_problems(self) -> Iterator[str]:
        for name, values, off in zip(Cuts._fields, self._values(), _OFF, strict=True):
            for value in (each for each in values if len(values) > 1 and each != off):
                yield from SamplingParams(1, **{name: value}).problems()
        if (
            self.explores
            and not [*SamplingParams(1, (), 0, *self.fixed_cuts).problems()]
            and self.fixed_cuts.mixes_orders
        ):
            yield "A search never combines `min_p` with another cut, since engines apply them in different orders."
        if not all(is_number(each, Real) and 0 < each <= 1 for each in _listed(self.blends)):
            yield f"`blends` must each be above 0 and at most 1; got {self.blends}."

    def _values(self) -> list[list]:
        return [_listed(getattr(self, name)) for name in Cuts._fields]


def _listed(value: object) -> list:
    return [*value] if isinstance(value, list | tuple) else [] if value is None else [value]
