"""The checkpoints and blends of a search, of which one is loaded at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial

from accelerate import PartialState
from accelerate.utils import release_memory
from transformers import PreTrainedModel

from trl_coverage.errors import SetupError, as_setup_error
from trl_coverage.sampling.likelihood import log_likelihoods
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.saved_model import SavedModel, SavedModelSampler
from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import ModelIdentity, Sampler
from trl_coverage.sampling.variants import EVERY_CHECKPOINT, Variant, VariedModel, find_checkpoints
from trl_coverage.studies.memo import Memo
from trl_coverage.studies.sweep.baseline import find_baseline
from trl_coverage.studies.sweep.config import NO_BASELINE, SweepConfig
from trl_coverage.studies.sweep.search_keys import DEFAULT_BLENDS

from .kept_gain import HeldOut, Scored, loss_of

DEFAULT_CHECKPOINTS = 3  # beside the run's own model
START = Variant(blend=0.0)


class Models:
    """What was asked for and cannot be had is refused as this is made. What a search would only have added is noted."""

    def __init__(self, config: SweepConfig, notes: list[str], baseline: SavedModel | None) -> None:
        self.config, self.run = config, SavedModel(config.model_name_or_path or "", config, PartialState())
        self.start = baseline or self._find_start(notes)
        blends = sorted({1.0, *map(float, config.blends or (DEFAULT_BLENDS if config.search else ()))}, reverse=True)
        every = [Variant(checkpoint, blend) for checkpoint in [None, *self._checkpoints(notes)] for blend in blends]
        self._varied = {each: VariedModel(self.run, each, self.start) for each in (*every, START)}
        obstacles = {each: obstacle for each in every if (obstacle := self._varied[each].obstacle())}
        for obstacle in dict.fromkeys(obstacles.values()):
            if config.blends:
                raise SetupError(f"`blends`: {obstacle}.")
            notes.append(f"No blends were tried: {obstacle}.")
        self.variants = [each for each in every if each not in obstacles]
        self._identities: dict[Variant, ModelIdentity] = {}
        self._loaded: dict[Variant, PreTrainedModel] = {}

    def identity(self, variant: Variant) -> ModelIdentity:
        if variant not in self._identities:
            self._identities[variant] = self._varied[variant].identity(chat=False)
        return self._identities[variant]

    def sampler(self, variant: Variant) -> Sampler:
        return SavedModelSampler(self.run, self.config.batch_size, load=partial(self._weights, variant))

    @property
    def start_has_the_same_tokens(self) -> bool:
        return self._varied[START].has_the_starts_tokens

    def start_loss(self, held_out: HeldOut, drawn: Provenance) -> float | None:
        """The start is the blend at 0, so that it reads the run's own tokens."""
        return None if self._varied[START].obstacle() else self.loss(START, held_out, drawn)

    def loss(self, variant: Variant, held_out: HeldOut, drawn: Provenance) -> float:
        return loss_of(held_out.kind, self.likelihoods(variant, held_out, drawn))

    def likelihoods(self, variant: Variant, held_out: HeldOut, drawn: Provenance) -> Scored:
        """Every rank must call this."""
        answers, most = held_out.answers, drawn.params.max_new_tokens

        def compute(places: list[int]) -> Iterator[dict[int, list[list[float]]]]:
            sampler = LocalSampler(self._weights(variant), self.run.tokenizer, self.config.batch_size)
            yield from ({places[at]: own} for at, own in log_likelihoods(sampler, [answers[at] for at in places], most))

        settings = ["likelihood", asdict(self.identity(variant)), drawn.prompt_format, most]
        return self._memo.values("Held-out answers", settings, [(p.id, texts) for p, texts in answers], compute)

    @cached_property
    def _memo(self) -> Memo:
        return Memo(self.config, PartialState())

    def _weights(self, variant: Variant) -> PreTrainedModel:
        if variant not in self._loaded:
            self._loaded.clear()
            release_memory()
            self._loaded[variant] = self._varied[variant].load()
        return self._loaded[variant]

    def _find_start(self, notes: list[str]) -> SavedModel | None:
        config = self.config
        unnamed = replace(config, baseline_model=None) if config.baseline_model == NO_BASELINE else config
        try:
            with as_setup_error():
                return find_baseline(unnamed) if config.varies_weights else None
        except SetupError as error:
            if config.blends or unnamed.baseline_model:
                raise
            notes.append(f"The model that the run started from cannot be used. {str(error).splitlines()[0]}")
            return None

    def _checkpoints(self, notes: list[str]) -> Sequence[str]:
        asked = self.config.asked_checkpoints
        if not (asked or self.config.search):
            return []
        found = find_checkpoints(self.run.name, asked or [EVERY_CHECKPOINT])
        if not found:
            notes.append("The run has no earlier checkpoint to try. `save_strategy: epoch` keeps one for each epoch.")
        if asked or len(found) <= DEFAULT_CHECKPOINTS:
            return found
        some = [found[len(found) * part // DEFAULT_CHECKPOINTS] for part in range(DEFAULT_CHECKPOINTS)]
        notes.append(f"Of {len(found)} earlier checkpoints, {len(some)} were tried. `checkpoints: all` tries each.")
        return some
