"""Drawing and scoring the samples of any setting. Each model and decoder has a store of its own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tqdm import tqdm

from trl_coverage.core.ranks import on_first_rank
from trl_coverage.data.prompts import Prompt
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.statistics import NO_STATISTICS
from trl_coverage.sampling.store import Provenance, SampleStore, Wanted, draw_missing
from trl_coverage.sampling.types import ModelIdentity, Sampler
from trl_coverage.sampling.variants import Variant
from trl_coverage.scoring.base import PromptScores, ReadSamples
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.stores import store_folder
from trl_coverage.studies.sweep.types import Samples

from .models import Models
from .space import Setting

Figures = dict[str, float]
Score = Callable[[Sequence[Prompt], ReadSamples], dict[str, PromptScores]]


class Cell(NamedTuple):
    setting: Setting
    prompt: Prompt
    block: int


@dataclass
class Trials:
    config: SweepConfig
    plain: Provenance  # of the temperatures alone
    budget: int
    source: Models | Sampler  # a server has one model
    score: Score  # on the first rank
    progress: tqdm

    def provenance(self, setting: Setting, stratified: bool = False) -> Provenance:
        plain, size = self.plain, self.budget if stratified else None
        drawn = replace(plain, params=replace(plain.params, **setting.cuts._asdict(), stratified=size))
        if (
            isinstance(self.source, Models)
            and isinstance(plain.identity, ModelIdentity)
            and setting.variant != Variant()
        ):
            return replace(
                drawn, identity=replace(self.source.identity(setting.variant), end_tokens=plain.identity.end_tokens)
            )
        return drawn

    def figures(self, cells: Sequence[Cell], stratified: bool = False) -> list[Figures | None]:
        """None where the verifier gives no verdict. Every rank must call this, and all get the same."""
        of_variant = defaultdict[Variant, list[int]](list)
        for at, cell in enumerate(cells):
            of_variant[cell.setting.variant].append(at)
        source, found = self.source, dict[int, Figures | None]()
        for variant in of_variant:
            sampler = source.sampler(variant) if isinstance(source, Models) else source
            own = self._of_one_model([cells[at] for at in of_variant[variant]], sampler, stratified)
            found.update(zip(of_variant[variant], own, strict=True))
        return [found[at] for at in range(len(cells))]

    def texts(self, setting: Setting, prompts: Sequence[Prompt], block: int) -> list[list[str]]:
        """Of cells that have been drawn. Every rank must call this."""
        provenance, span = self.provenance(setting), (block * self.budget, (block + 1) * self.budget)
        with closing(SampleIndex()) as index:
            SampleStore(on_first_rank(partial(store_folder, self.config, provenance)), provenance, index)
            return [[each.text for each in index.read(prompt.id, setting.temperature, *span)] for prompt in prompts]

    def _of_one_model(self, cells: Sequence[Cell], sampler: Sampler, stratified: bool) -> list[Figures | None]:
        """All its decoders and temperatures draw together, and so share each prompt's pass."""
        with ExitStack() as stack:
            stores = {}
            for cuts, setting in {cell.setting.cuts: cell.setting for cell in cells}.items():
                provenance, index = self.provenance(setting, stratified), stack.enter_context(closing(SampleIndex()))
                stores[cuts] = SampleStore(
                    on_first_rank(partial(store_folder, self.config, provenance)), provenance, index
                )
            wanted = [
                Wanted(stores[s.cuts], prompt, s.temperature, range(block * self.budget, (block + 1) * self.budget))
                for s, prompt, block in cells
            ]
            draw_missing(sampler, wanted, self.progress)
            return on_first_rank(lambda: self._scored(cells, [each.store for each in wanted]))

    def _scored(self, cells: Sequence[Cell], stores: Sequence[SampleStore]) -> list[Figures | None]:
        batches = defaultdict[tuple[Setting, int, SampleStore], list[Prompt]](list)
        for (setting, prompt, block), store in zip(cells, stores, strict=True):
            batches[setting, block, store].append(prompt)
        found: dict[tuple[Setting, str, int], Figures] = {}
        for (setting, block, store), prompts in batches.items():
            samples = Samples(store.index, [setting.temperature], self.budget, NO_STATISTICS, store.provenance)
            table = self.score(prompts, partial(samples.of, temperature=setting.temperature, block=block))
            found |= {(setting, prompt_id, block): scores.figures for prompt_id, scores in table.items()}
        return [found.get((setting, prompt.id, block)) for setting, prompt, block in cells]
