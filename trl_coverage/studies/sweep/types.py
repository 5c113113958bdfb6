"""What flows through a sweep: prompts, samples, scores, and the results of its analyses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, Protocol

from trl_coverage.core.records import R, Record, RecordFile
from trl_coverage.core.storage import Format
from trl_coverage.data.prompts import Prompt
from trl_coverage.report.types import Section
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.statistics import NO_STATISTICS, Statistics
from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import Sample
from trl_coverage.scoring.base import PromptScores, Scorer
from trl_coverage.scoring.variety.meter import VarietyMeter
from trl_coverage.studies.origin import Origin

from .config import SweepConfig
from .design import Design
from .settings import Settings

if TYPE_CHECKING:
    from .analyses.drift.result import Drift
    from .analyses.search.result import Search

Blocks = Sequence[dict[str, PromptScores]]  # one temperature's scores: for each block, by prompt id


@dataclass(frozen=True)
class Samples:
    index: SampleIndex
    temperatures: list[float]
    count: int  # the most that are used of a prompt at one temperature
    statistics: Statistics  # what they carry
    provenance: Provenance | None

    @property
    def are_independent(self) -> bool:
        return not (self.provenance and self.provenance.params.stratified)

    @property
    def as_trained(self) -> int:
        """The place of the temperature nearest to 1, and greedy only if there is no other."""
        grid = self.temperatures
        return min(range(len(grid)), key=lambda at: (grid[at] == 0, abs(grid[at] - 1)))

    def of(self, prompt: Prompt, temperature: float, block: int = 0, size: int | None = None) -> list[Sample]:
        size = size or self.count
        return self.index.read(prompt.id, temperature, block * size, (block + 1) * size)


@dataclass(frozen=True)
class ScoredSplit:
    prompts: list[Prompt]  # those that were scored at every temperature
    blocks: range
    scores: list[Blocks]  # by temperature


@dataclass(frozen=True)
class Scores:
    """Choose on `selection`, and report on `test`."""

    scorer: Scorer
    design: Design
    selection: ScoredSplit
    test: ScoredSplit
    left_out: int
    variety: VarietyMeter | None = None
    notes: Sequence[str] = ()  # the scorer's, of these samples


@dataclass(frozen=True)
class Baseline:
    """The model that the swept one started from, at one temperature."""

    name: str
    samples: Samples
    scores: Scores | None = None


@dataclass(frozen=True)
class Sweep:
    """All that an analysis is given."""

    config: SweepConfig
    prompts: list[Prompt]
    samples: Samples
    scores: Scores | None  # None for prompts alone, where variety is not measured
    notes: list[str] = field(default_factory=list)  # what a reader must know; analyses add to it
    baseline: Baseline | None = None
    search: "Search | None" = None
    drift: "Drift | None" = None


class Source(Protocol):
    """Where a sweep's samples come from."""

    config: SweepConfig
    prompts: list[Prompt]
    notes: list[str]

    def scorer(self) -> Scorer: ...

    def design(self, prompts: list[Prompt], is_needed: bool) -> Design | None: ...

    def has_reshape(self, needs: Statistics) -> bool: ...

    def samples(self, prompts: list[Prompt], design: Design | None, needs: Statistics) -> Samples: ...


class SweepResult(Record):
    """Each analysis's result is a further field, under its `key`."""

    name: str
    source: str | None
    recommended_temperature: float | None
    recommended_settings: Settings | None = None
    vllm: str | None
    notes: list[str]
    origin: Origin | None = None


SWEEP_FILE = RecordFile("sweep.json", Format("trl_coverage.sweep", 1), SweepResult)


class Analysis(ABC, Generic[R]):
    key: str  # of its result in sweep.json
    kind: type[R]
    pictures: tuple[str, ...] = ()  # their names, so that a user's file of such a name is refused before the work

    def needs(self, config: SweepConfig, scorer: Scorer) -> Statistics:
        """What the sampler must measure for it."""
        return NO_STATISTICS

    @abstractmethod
    def analyse(self, sweep: Sweep) -> R | None:
        """None where it does not apply."""

    @abstractmethod
    def section(self, result: R) -> Section: ...

    def fields_of(self, result: R | None) -> dict[str, object]:
        return {self.key: result}

    def result_in(self, sweep: SweepResult) -> R | None:
        stored = getattr(sweep, self.key, None)
        return None if stored is None else self.kind.model_validate(stored)


class TopLevelAnalysis(Analysis[R]):
    """Its result's fields stand at the top of sweep.json, and `key` is one of them."""

    def fields_of(self, result: R | None) -> dict[str, object]:
        return dict(result or {})

    def result_in(self, sweep: SweepResult) -> R | None:
        return self.kind.model_validate(dict(sweep)) if hasattr(sweep, self.key) else None
