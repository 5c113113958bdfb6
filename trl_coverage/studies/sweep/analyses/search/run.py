"""A search from start to end. Every rank takes each step, on the figures that the first one scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from accelerate import PartialState
from numpy.typing import NDArray
from tqdm import tqdm

from trl_coverage.core.limits import MOST_SETTINGS
from trl_coverage.core.ranks import on_first_rank
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError, refuse
from trl_coverage.sampling.grid import total_problems
from trl_coverage.sampling.prompting import in_format
from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import Sampler
from trl_coverage.sampling.variants import Variant
from trl_coverage.scoring.base import PromptScores, ReadSamples
from trl_coverage.scoring.table import score_prompts
from trl_coverage.studies.sweep.analyses.frontier.recommendation import Measured, advise, axes_of, recommend
from trl_coverage.studies.sweep.analyses.frontier.result import BY_VARIETY, Axes
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.design import Design
from trl_coverage.studies.sweep.settings import Settings
from trl_coverage.studies.sweep.types import Samples, ScoredSplit, Sweep

from .choosing import Choice, cells_allowed, choose, search
from .evidence import FLOORED, PRECISION, RECALL, Evidence
from .finals import Finals
from .kept_gain import held_out_of, most_loss
from .models import Models
from .reporting import Reporter
from .result import KeptGain, ModelLoss, Search, Shown
from .space import Setting, Space
from .trials import Cell, Figures, Score, Trials

MOST_HELD_OUT_PROMPTS = 200
SHOWN_PROMPTS, SHOWN_SAMPLES = 5, 16


class PlainSweep(NamedTuple):
    """The temperatures alone, as every rank knows them."""

    selection: ScoredSplit
    test: ScoredSplit
    axes: Axes
    scoring: str
    recommended: int | None


class Winner(NamedTuple):
    settings: Settings
    drawn: Provenance


def space_of(config: SweepConfig, models: Models | None, design: Design) -> Space:
    space = Space(models.variants if models else [Variant()], config.decoders, config.grid)
    if (count := len(space.variants) * len(space.decoders) * len(space.temperatures)) > MOST_SETTINGS:
        raise SetupError(
            f"That is {count:,} settings, and the limit is {MOST_SETTINGS:,}. Name fewer checkpoints or cuts."
        )
    if not config.search:
        refuse(total_problems(count * 2 * design.budget * len(design.test.prompts) * len(design.test.blocks)))
    return space


def search_beyond(sweep: Sweep, space: Space, design: Design, source: Models | Sampler) -> tuple[Search, Winner | None]:
    """Only the first rank's sweep has scores."""
    scores = sweep.scores

    def share() -> PlainSweep:
        assert scores is not None
        return PlainSweep(
            scores.selection, scores.test, axes_of(scores), scores.scorer.kind, advise(sweep, scores).place
        )

    def score(prompts: Sequence[Prompt], read: ReadSamples) -> dict[str, PromptScores]:
        assert scores is not None
        return score_prompts(
            scores.scorer, prompts, read, scores.variety if plain.axes == BY_VARIETY else None, pooled=False
        )

    plain, drawn = on_first_rank(share), sweep.samples.provenance
    assert drawn is not None
    return _Searcher(sweep.config, space, design, plain, drawn, source, sweep.samples).run(score)


@dataclass
class _Searcher:
    config: SweepConfig
    space: Space
    design: Design
    plain: PlainSweep
    drawn: Provenance
    source: Models | Sampler
    plain_samples: Samples

    def run(self, score: Score) -> tuple[Search, Winner | None]:
        config, space, plain, budget = self.config, self.space, self.plain, self.design.budget
        units = [(prompt, block) for block in plain.selection.blocks for prompt in plain.selection.prompts]
        test_units = len(plain.test.prompts) * len(plain.test.blocks)
        kept = self._kept_gain()
        shown, recommendable = self._masks(kept)
        in_grid = (len(space.settings) - len(space.plain)) * (len(units) + test_units) + config.stratified * test_units
        allowed = cells_allowed(len(space.plain), len(units), test_units) if config.search else in_grid
        quiet = not PartialState().is_main_process
        with tqdm(total=allowed * budget, desc="Searching", unit=" samples", disable=quiet) as progress:
            trials = Trials(config, self.drawn, budget, self.source, score, progress)
            known = self._plain_values()
            unjudged = known.mean(axis=0)  # a cell without a verdict shows no gain, and does not help to meet the floor
            unjudged[:, FLOORED] = 0

            def measure(cells: Sequence[tuple[int, int]]) -> NDArray:
                found = trials.figures([Cell(space.settings[setting], *units[unit]) for setting, unit in cells])
                values = unjudged[[unit for _, unit in cells]]
                for at, own in enumerate(found):
                    values[at] = self._values(own) if own else values[at]
                return values

            evidence = Evidence(space, known, measure, allowed)
            finals = Finals(space, trials, self.design, plain.test, plain.axes, plain.scoring == "verifier")
            if config.search:
                choice = search(evidence, shown, recommendable, config.min_precision, test_units)
            else:
                evidence.add(range(len(space.settings)))
                choice = choose(evidence, shown, recommendable, config.min_precision)
                finals.add(range(len(space.settings)))
            choice = self._unless_junk(choice, evidence, finals)
            result = Reporter(config, choice, evidence, finals).report(plain.recommended, kept)
            progress.total = progress.n
        if choice.winner is None or result.winner is None:
            return result, None
        result.examples = self._examples(result, trials, space.settings[choice.winner])
        return result, Winner(result.winner.settings, trials.provenance(space.settings[choice.winner]))

    def _examples(self, result: Search, trials: Trials, winner: Setting) -> list[Shown]:
        """Of the first test prompts, whatever they show."""
        prompts, block = self.plain.test.prompts[:SHOWN_PROMPTS], self.plain.test.blocks[0]
        read = partial(self.plain_samples.of, temperature=result.best_temperature.settings.temperature, block=block)
        before = ([each.text for each in read(prompt, size=self.design.budget)] for prompt in prompts)
        return [
            Shown(prompt=str(prompt), before=then[:SHOWN_SAMPLES], after=now[:SHOWN_SAMPLES])
            for prompt, then, now in zip(prompts, before, trials.texts(winner, prompts, block), strict=True)
        ]

    def _values(self, figures: Figures) -> list[float]:
        """In the order FLOORED, PRECISION, RECALL."""
        good, wide = self.plain.axes
        scale = self.plain.axes.scale(self.design.budget)
        return [figures.get("precision", figures[good]), figures[good], figures[wide] / scale]

    def _plain_values(self) -> NDArray:
        split = self.plain.selection
        rows = [
            [self._values(table[p.id].figures) for table in blocks for p in split.prompts] for blocks in split.scores
        ]
        return np.array(rows)

    def _kept_gain(self) -> KeptGain | None:
        """A floor takes the place of this test."""
        prompts = self.plain.selection.prompts[:MOST_HELD_OUT_PROMPTS]
        models, held_out = self.source, held_out_of([in_format(each, self.drawn.prompt_format) for each in prompts])
        if self.config.min_precision or not (isinstance(models, Models) and held_out and len(models.variants) > 1):
            return None
        losses = {each: models.loss(each, held_out, self.drawn) for each in models.variants}
        start = models.start_loss(held_out, self.drawn)
        most = most_loss(start, losses[Variant()])
        rows = [ModelLoss(**each._asdict(), loss=loss, keeps_gain=loss <= most + 1e-9) for each, loss in losses.items()]
        return KeptGain(kind=held_out.kind, start=start, most=most, models=rows)

    def _masks(self, kept: KeptGain | None) -> tuple[NDArray, NDArray]:
        """The settings that are worth showing, and those that may be recommended."""
        safe = {Variant(row.checkpoint, row.blend) for row in kept.models if row.keeps_gain} if kept else {Variant()}
        recommendable = np.array([bool(self.config.min_precision) or s.variant in safe for s in self.space.settings])
        return recommendable if kept and self.config.search else np.ones_like(recommendable), recommendable

    def _unless_junk(self, choice: Choice, evidence: Evidence, finals: Finals) -> Choice:
        """The winner must pass the checks that a temperature would."""
        if (winner := choice.winner) is None:
            return choice
        finals.add([winner])
        own, junk_can_hit = evidence.values[winner], self.plain.scoring in ("texts", "prompts")
        samples, floored = evidence.units * self.design.budget, own[:, FLOORED].mean(keepdims=True)
        selection = Measured(own[:, [PRECISION]], own[:, [RECALL]], samples, self.plain.axes, floored)
        temperature = [self.space.settings[winner].temperature]
        advice = recommend(temperature, selection, finals.measured([winner]), self.config.min_precision, junk_can_hit)
        return replace(choice, winner=None) if advice.place is None else choice
