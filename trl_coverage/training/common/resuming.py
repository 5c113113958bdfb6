"""A resumed run trains each row once, on the weights and the reference that it began with, or is refused."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property

from datasets import Dataset, IterableDataset
from transformers import TrainerState

from trl_coverage.compat.trainer_hooks import TrainerHooks
from trl_coverage.core.models import tokenizer_of
from trl_coverage.core.ranks import replica_position
from trl_coverage.training.callbacks.stored_state import restore, store

from .digests import digest_of_rows, digest_of_weights

Setting = str | float | bool | None

ADVICE = "Put it back, or start a new run from its weights in another `output_dir`."
_ORDER_KEYS = ("seed", "data_seed", "train_sampling_strategy", "group_by_prompt", "dataloader_drop_last")
_STREAM_KEYS = ("dataloader_num_workers", "shuffle_dataset")
_LOADER_KEYS = ("split_batches", "even_batches", "use_seedable_sampler")
# The checkpoint's optimizer would ignore new values of these.
_OPTIMIZER_KEYS = ("optim", "learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
_BATCH, _ACCUMULATION, _RANKS = "`per_device_train_batch_size`", "`gradient_accumulation_steps`", "The number of ranks"


@dataclass(frozen=True)
class Inputs:
    """What a command knows of a run's inputs, and the trainer does not."""

    data: str = "`train_dataset`"
    model: str = "The base model"
    reference: str = "The reference model, by default the policy as it starts,"
    stream_digest: str | None = None  # a trainer cannot read ahead in a stream, which may give its rows only once
    starts_from_model: bool = False  # in Python, a full fine-tuning may be given the checkpoint itself as its model


@dataclass(frozen=True)
class Origin:
    """Stored in each checkpoint."""

    data: str | None
    model: str
    reference: str | None
    layout: dict[str, int]
    settings: dict[str, Setting]


class Resuming:
    """For the rank that saves. It must be made while the trainer's weights are still the starting ones."""

    def __init__(self, trainer: TrainerHooks, inputs: Inputs) -> None:
        self.trainer, self.inputs = trainer, inputs
        sizes = trainer.model.config.get_text_config().vocab_size, tokenizer_of(trainer.processing_class).vocab_size
        self._model = digest_of_weights(trainer.model, *sizes)
        self._reference = self._model if hasattr(trainer, "ref_model") else None
        if (reference := getattr(trainer, "ref_model", None)) is not None:
            self._reference = digest_of_weights(reference, *sizes)

    def forget_data(self) -> None:
        vars(self).pop("_data", None)

    def record(self, state: TrainerState) -> None:
        store(state, "origin", asdict(self._origin(state)))

    def problems(self, state: TrainerState) -> Iterator[str]:
        """Before anything of the checkpoint is loaded."""
        stored, now = restore(state, "origin"), self._origin(state)
        if state.epoch and state.epoch % 1:
            yield from self._skipping_problems(state, order_was_seeded=bool(stored))
        if not stored:
            if not self._layout_is_free and state.train_batch_size not in (None, now.layout[_BATCH]):
                yield changed(_BATCH, state.train_batch_size, now.layout[_BATCH])
            return
        was = Origin(**stored)
        settings = [key for key, value in was.settings.items() if now.settings.get(key, value) != value]
        yield from (changed(f"`{key}`", was.settings[key], now.settings[key]) for key in settings)
        yield from self._layout_problems(was.layout, now.layout)
        if was.data and now.data and was.data != now.data and not settings:
            yield (
                f"{self.inputs.data} has changed since the run being resumed began, or is tokenized in another way, so "
                f"other rows would be skipped and trained on. {ADVICE}"
            )
        if was.model != now.model and (self.inputs.starts_from_model or hasattr(self.trainer.model, "peft_config")):
            yield f"{self.inputs.model} has other weights than when the run being resumed began. {ADVICE}"
        elif was.reference != now.reference:
            yield f"{self.inputs.reference} has other weights than when the run being resumed began. {ADVICE}"

    def _skipping_problems(self, state: TrainerState, order_was_seeded: bool) -> Iterator[str]:
        """In the middle of an epoch, the rows that were trained on must be found again."""
        args = self.trainer.args
        causes = {
            "`ignore_data_skip`": args.ignore_data_skip,
            "`dataloader_in_order: false`": not args.dataloader_in_order and args.dataloader_num_workers > 1,
            "`use_seedable_sampler: false`": args.train_sampling_strategy == "random"
            and not self.trainer.accelerator.use_seedable_sampler,
            "the unseeded order of `train_sampling_strategy: group_by_length`": not order_was_seeded
            and args.train_sampling_strategy == "group_by_length",
            "streaming past the first pass over the data": self._is_stream
            and (state.epoch or 0) > 1
            and state.global_step < args.max_steps,
        }
        for cause in (cause for cause, holds in causes.items() if holds):
            yield f"The checkpoint is from within an epoch, and with {cause} some rows would be trained on twice."

    def _layout_problems(self, was: dict[str, int], now: dict[str, int]) -> Iterator[str]:
        is_sharded = self.trainer.is_deepspeed_enabled or self.trainer.is_fsdp_enabled
        same_rows = (rows := math.prod(was.values())) == math.prod(now.values())
        if self._layout_is_free and same_rows and not (is_sharded and was[_RANKS] != now[_RANKS]):
            return
        hint = "" if same_rows else f" A step must still hold {rows} rows, or some would be skipped or repeated."
        yield from (changed(name, was[name], now[name], hint) for name in was if was[name] != now[name])

    @property
    def _is_stream(self) -> bool:
        return isinstance(self.trainer.train_dataset, IterableDataset)

    @property
    def _layout_is_free(self) -> bool:
        """Whether the rows of each step depend only on how many a step holds."""
        args = self.trainer.args
        regrouped = args.dataloader_drop_last or self.trainer.accelerator.split_batches or self._is_stream
        plain_order = args.train_sampling_strategy in ("random", "sequential") and self.trainer.train_sampler is None
        return plain_order and not regrouped

    @cached_property
    def _data(self) -> str | None:
        rows = self.trainer.train_dataset
        if isinstance(rows, Dataset):
            return digest_of_rows(rows, getattr(self.trainer, "reward_columns", []))
        return self.inputs.stream_digest

    def _origin(self, state: TrainerState) -> Origin:
        args = self.trainer.args
        keys = (*_ORDER_KEYS, *_OPTIMIZER_KEYS, *(_STREAM_KEYS if self._is_stream else ()))
        settings = {key: getattr(args, key, False) for key in keys}
        settings |= {key: getattr(args.accelerator_config, key) for key in _LOADER_KEYS}
        layout = {
            _BATCH: (args.auto_find_batch_size and state.train_batch_size) or args.train_batch_size,
            _ACCUMULATION: args.gradient_accumulation_steps,
            _RANKS: replica_position(self.trainer)[1],
        }
        return Origin(self._data, self._model, self._reference, layout, json.loads(json.dumps(settings)))


def changed(name: str, was: object, now: object, hint: str = "") -> str:
    return f"{name} was {was!r} in the run being resumed, and is {now!r}.{hint} {ADVICE}"


def position_problems(state: TrainerState, batches: int | None, accumulation: int, max_steps: int) -> Iterator[str]:
    """Once the new run's length is known. `batches` is a rank's number in an epoch, or None for a stream."""
    if state.global_step > max_steps:
        yield f"`max_steps` or `num_train_epochs` gives {max_steps} steps, and the checkpoint has {state.global_step}."
    if batches and state.epoch and not restore(state, "origin"):  # all that an older checkpoint says of its layout
        epochs, steps = divmod(state.global_step, math.ceil(batches / accumulation))
        if not math.isclose(epochs + steps * accumulation / batches, state.epoch):
            yield (
                f"{_BATCH}, {_ACCUMULATION}, the number of ranks or the number of rows is not that of the run being "
                f"resumed, so rows would be skipped or repeated. {ADVICE}"
            )
