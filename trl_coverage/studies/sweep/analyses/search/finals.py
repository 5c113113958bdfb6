"""The finalists on the test split, which chooses nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from trl_coverage.core.intervals import Estimate
from trl_coverage.scoring.base import PromptScores
from trl_coverage.studies.sweep.analyses.frontier.estimates import change_of, estimate_of
from trl_coverage.studies.sweep.analyses.frontier.matching import Sampled, recall_at
from trl_coverage.studies.sweep.analyses.frontier.recommendation import Measured
from trl_coverage.studies.sweep.analyses.frontier.result import Axes, Units
from trl_coverage.studies.sweep.design import Design
from trl_coverage.studies.sweep.scoring import scored_alike
from trl_coverage.studies.sweep.settings import Settings
from trl_coverage.studies.sweep.types import Blocks, ScoredSplit

from .result import Trial
from .space import Space
from .trials import Cell, Trials

_SHOWN = ("precision", "recall", "distinct", "sound", "cut_off", "empty")


@dataclass
class Finals:
    space: Space
    trials: Trials
    design: Design
    plain: ScoredSplit
    axes: Axes
    by_verifier: bool
    spent: int = 0  # cells
    scores: dict[int, Blocks] = field(init=False)

    def __post_init__(self) -> None:
        self.scores = dict(enumerate(self.plain.scores))

    @property
    def units(self) -> int:
        return len(self.plain.prompts) * len(self.plain.blocks)

    def add(self, settings: Iterable[int]) -> None:
        new = [each for each in dict.fromkeys(settings) if each not in self.scores]
        self.scores.update(zip(new, self.measure(new), strict=True))

    def measure(self, settings: Sequence[int], stratified: bool = False) -> list[Blocks]:
        prompts, blocks = self.plain.prompts, self.plain.blocks
        cells = [Cell(self.space.settings[at], p, block) for at in settings for block in blocks for p in prompts]
        figures, self.spent = iter(self.trials.figures(cells, stratified)), self.spent + len(cells)
        return [
            [{p.id: PromptScores(own) for p in prompts if (own := next(figures)) is not None} for _ in blocks]
            for _ in settings
        ]

    def trial(self, setting: int, against: int, stratified: Blocks | None = None) -> Trial:
        own, other = self._alike([stratified or self.scores[setting], self.scores[against]]).scores
        names = [name for name in _SHOWN if all(name in each.figures for table in own for each in table.values())]
        budget, (variant, cuts, temperature) = self.design.budget, self.space.settings[setting]
        return Trial(
            settings=Settings.of(temperature, cuts, variant),
            num_prompts=len(own[0]),
            figures={name: estimate_of(own, name, budget, independent=not stratified) for name in names},
            change={name: change_of(other, own, name, budget, independent=not stratified) for name in self.axes},
        )

    def measured(self, settings: Sequence[int]) -> Measured:
        return Measured.on(self.axes, self._alike([self.scores[each] for each in settings]), self.design.budget)

    def compared(self, winner: int, reference: int) -> Units:
        family = [each for each in reversed(self.space.cooler_than(winner)) if each in self.scores]
        split = self._alike([self.scores[each] for each in (*family, winner, reference)])
        measured = Measured.on(self.axes, split, self.design.budget)
        ids = list(split.blocks) if self.design.by_blocks else [prompt.id for prompt in split.prompts]
        return Units(ids=ids, precision=measured.precision.tolist(), recall=measured.recall.tolist())

    def matched(self, winner: int, reference: int) -> Estimate | None:
        """None where no measured temperature makes the winner as precise as the reference."""
        units = self.compared(winner, reference)
        figures = np.stack([units.precision, units.recall], axis=1)
        trials = len(self.plain.prompts) * (1 if self.by_verifier else self.design.budget)
        gain = recall_at([figures[:, :, :-1], figures[:, :, -1:]], None, Sampled(self.design.by_blocks, trials))
        return gain and gain.times(self.axes.scale(self.design.budget))

    def _alike(self, scores: list[Blocks]) -> ScoredSplit:
        return scored_alike([ScoredSplit(self.plain.prompts, self.plain.blocks, scores)])[0]
