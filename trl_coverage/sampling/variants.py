"""The models that a run offers: its checkpoints, each part of the way from where the run started."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from peft import PeftModel
from transformers import PreTrainedModel

from trl_coverage.core.models import layer_configs, saved_adapter, works_on_sequences
from trl_coverage.core.run_files import STATE_FILE, checkpoints_in, number_of
from trl_coverage.core.storage import quick_digest_of
from trl_coverage.data.prompts import fingerprint
from trl_coverage.errors import SetupError, as_setup_error

from .merging import blend_into, merged, only_adds, scale_adapter
from .saved_model import SavedModel, ready_to_sample
from .shards import load_shards, shard_files, whole_weights
from .types import ModelIdentity

EVERY_CHECKPOINT = "all"


class Variant(NamedTuple):
    checkpoint: str | None = None  # a folder; None is the run's own model
    blend: float = 1.0  # 0 is the starting model


@dataclass
class VariedModel:
    """Its tokenizer, template and end tokens are always those of the run."""

    run: SavedModel
    variant: Variant
    start: SavedModel | None

    def identity(self, chat: bool) -> ModelIdentity:
        found = self._source.identity(chat)
        if self._shards:
            found = replace(found, model=f"{found.model} with {fingerprint([*map(quick_digest_of, self._shards)])}")
        if self.variant.blend == 1:
            return found
        assert self.start is not None
        start = self.start.identity(chat)
        return replace(
            found, model=f"{self.variant.blend!r} of the way from {start.model} {start.adapter} to {found.model}"
        )

    @property
    def keeps_its_adapter(self) -> bool:
        return self._source.adapter is not None and (self.variant.blend == 1 or self._scales)

    def obstacle(self) -> str | None:
        """Why it cannot be blended."""
        if self.variant.blend == 1:
            return None
        if self.start is None:
            return "the model that the run started from is not known. Name it with `baseline_model`"
        if self.variant.blend == 0 and self.has_the_starts_tokens:
            return None
        if any(each and works_on_sequences(each) for each in (self._source.adapter, self.start.adapter)):
            return "this kind of adapter cannot be merged"
        if _shape(self.start) != _shape(self.run):
            return f"{self.start.name} is of another shape"
        own = self.run.vocabulary
        if any(own.get(token, number) != number for token, number in self.start.vocabulary.items()):
            return f"{self.start.name} numbers its tokens differently"
        if self.run.keys.load_in_4bit and not self._scales:
            return "in 4 bits, only a new LoRA adapter can be blended. Remove `load_in_4bit`"
        return None

    def load(self) -> PreTrainedModel:
        return ready_to_sample(self.load_unmerged())

    @as_setup_error()
    def load_unmerged(self, for_export: bool = False) -> PreTrainedModel | PeftModel:
        """At most two models are in memory at once, and only one on the accelerator."""
        if obstacle := self.obstacle():
            raise SetupError(f"`blends`: {obstacle}.")
        if self.variant.blend == 0 and self.start and self.has_the_starts_tokens:
            return self.start.load_unmerged()
        model, share = self._source.load_unmerged(on_cpu=for_export, dequantized=for_export), self.variant.blend
        if self._shards:
            load_shards(model, Path(self.variant.checkpoint or ""))
        if share != 1 and self._scales:
            scale_adapter(model, share)
        elif share != 1 and self.start:
            model = merged(model)
            blend_into(model, merged(self.start.load_unmerged(on_cpu=True)), share)
        return model

    @property
    def has_the_starts_tokens(self) -> bool:
        return self.start is not None and self.start.vocabulary == self.run.vocabulary

    @cached_property
    def _shards(self) -> list[Path]:
        return shard_files(Path(self.variant.checkpoint)) if self.variant.checkpoint else []

    @cached_property
    def _source(self) -> SavedModel:
        if (folder := self.variant.checkpoint) is None or self._shards:
            return self.run
        source = copy(self.run)
        source.keys = replace(source.keys, model_revision=None)
        source.weights_in(folder, saved_adapter(folder))
        return source

    @cached_property
    def _scales(self) -> bool:
        source, start = self._source, self.start
        if not (start and start.adapter is None and source.adapter and only_adds(source.adapter)):
            return False
        ours, theirs = (source.base, source.base_revision), (start.base, start.base_revision)
        return ours == theirs or source.version_of(*ours) == start.version_of(*theirs)


def _shape(model: SavedModel) -> list[object]:
    names = ("model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "num_key_value_heads")
    return [getattr(layer, name, None) for layer in layer_configs(model.config) for name in names]


def find_checkpoints(model: str, asked: Sequence[str]) -> list[str]:
    """The folders that `asked` names by step, name or path, in order of their steps. The model itself is not one."""
    own = Path(model)
    run = own.parent if own.name.startswith("checkpoint-") else own
    saved = [each for each in checkpoints_in(run) if (each / STATE_FILE).is_file() and _has_weights(each)]
    found = set[Path]()
    for name in asked:
        places = [run / f"checkpoint-{name}", run / name, Path(name).expanduser()]
        named = saved if name == EVERY_CHECKPOINT else [each for each in places if _has_weights(each)][:1]
        if not named and name != EVERY_CHECKPOINT:
            has = ", ".join(each.name for each in saved) or "none"
            raise SetupError(f"`checkpoints`: {name!r} is no checkpoint with weights. Those of {run} are: {has}.")
        found.update(each.resolve() for each in named)
    final = _digests(own)
    return [str(each) for each in sorted(found, key=_order) if not final or _digests(each) != final]


def _has_weights(folder: Path) -> bool:
    return bool(whole_weights(folder) or shard_files(folder))


def _digests(folder: Path) -> list[str]:
    return [quick_digest_of(path) for path in whole_weights(folder)]


def _order(folder: Path) -> tuple[int, str]:
    return number_of(folder) if folder in checkpoints_in(folder.parent) else 0, str(folder)
