"""Small uses of TRL's and transformers' private names. `tests/test_trl_contract.py` holds each to account."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeAlias

import torch
from datasets import Dataset, IterableDataset
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase, ProcessorMixin, Trainer
from transformers.integrations import deepspeed as deepspeed_integration
from transformers.utils import ModelOutput
from trl.data_utils import _tokenize
from trl.models import unwrap_model_for_generation
from trl.trainer import utils as trainer_utils
from trl.trainer.utils import create_model_from_path

from .errors import SetupError

REFERENCE_KEYS = ("ref_chosen_logps", "ref_rejected_logps")
REWARDS_KEY = "target_rewards"


Call = dict[str, Any]  # a batch, or the keywords of a forward pass
Row = dict[str, Any]
Rows: TypeAlias = Dataset | IterableDataset
Loss: TypeAlias = Tensor | tuple[Tensor, ModelOutput]  # with the outputs where they are asked for

_ABSENT = object()
_swaps: dict[tuple[int, str], dict[object, object]] = {}  # for each attribute: its own value, then each open swap's


@contextmanager
def swapped(target: object, **values: object) -> Iterator[None]:
    """Set attributes for the length of a block. Blocks may overlap, and end in any order."""
    with ExitStack() as swaps:
        for name, value in values.items():
            swaps.enter_context(_swapped_one(target, name, value))
        yield


@contextmanager
def _swapped_one(target: object, name: str, value: object) -> Iterator[None]:
    before, was_own = getattr(target, name), name in vars(target)
    setattr(target, name, value)
    only_inherited = not was_own and name in vars(target)  # from its class, or from the model that it wraps
    held, mine = _swaps.setdefault((id(target), name), {None: _ABSENT if only_inherited else before}), object()
    held[mine] = value
    try:
        yield
    finally:
        del held[mine]
        if len(held) == 1:
            del _swaps[id(target), name]
        if (latest := next(reversed(held.values()))) is _ABSENT:
            delattr(target, name)
        else:
            setattr(target, name, latest)


class HeadTap:
    """Stands in for the model in TRL's `compute_loss`, and shows `on_output` each result of the logits-free head."""

    def __init__(self, model: Module, on_output: Callable[[ModelOutput, Call], None]) -> None:
        self._tapped = model
        self._on_output = on_output

    def __call__(self, *args: object, **kwargs: object) -> ModelOutput:
        output = self._tapped(*args, **kwargs)
        if kwargs.get("fused_lm_head"):
            self._on_output(output, kwargs)
        return output

    def __getattr__(self, name: str) -> object:
        return getattr(self._tapped, name)


def head_tiles_for(device: torch.device, positions: int) -> AbstractContextManager[None]:
    """On the CPU, have the head work through the vocabulary in tiles that stay in the processor's cache."""
    if device.type != "cpu":
        return nullcontext()
    return swapped(trainer_utils, _CHUNKED_LOGPROB_CHUNK_SIZE=min(max(2**20 // positions, 512), 32768))


def with_per_token_values(output: ModelOutput, convert: Callable[[Tensor], Tensor]) -> ModelOutput:
    """The logits-free head's output, with each of its per-token fields converted."""
    values = {name: convert(value) for name, value in output.items() if name != "loss"}
    return type(output)(loss=-values["log_probs"].sum() / values["label_mask"].sum(), **values)


def loss_bypassed(trainer: Trainer, loss_type: str) -> SetupError:
    return SetupError(
        f"`{loss_type}` cannot be applied: a `compute_loss` that {type(trainer).__name__} inherits bypasses TRL's. "
        "Have it call `super().compute_loss(model, ...)`."
    )


def load_model(name_or_path: str, **kwargs: object) -> PreTrainedModel:
    return create_model_from_path(name_or_path, **kwargs)


def unsharded_loading() -> AbstractContextManager[None]:
    """Within this block a helper model loads whole. In a ZeRO-3 run, transformers would shard every model it loads."""
    return swapped(deepspeed_integration, _hf_deepspeed_config_weak_ref=None)


def prompt_token_ids(
    processor: PreTrainedTokenizerBase | ProcessorMixin, prompt: object, template_kwargs: Mapping[str, object]
) -> list[int]:
    """Exactly the tokens that TRL's trainers put before a completion."""
    return _tokenize(processor, prompt, add_generation_prompt=True, **template_kwargs)["input_ids"]


def attention_of(config: PreTrainedConfig) -> str:
    return config._attn_implementation


def leave_out_of_ddp(model: PreTrainedModel, names: list[str]) -> None:
    model._ddp_params_and_buffers_to_ignore = names


def uses_default_cache(model: PreTrainedModel) -> bool:
    return model._supports_default_dynamic_cache()


def is_zero3(trainer: Trainer) -> bool:
    return trainer.is_deepspeed_enabled and trainer.accelerator.state.deepspeed_plugin.zero_stage == 3


def shards_weights(trainer: Trainer) -> bool:
    return trainer.is_fsdp_enabled or is_zero3(trainer)


def must_sample_in_step(trainer: Trainer) -> bool:
    """Whether every forward pass gathers weights, so that all ranks have to make the very same calls."""
    # The stock trainer's precomputing leaves a second set of ZeRO-3 hooks on the model, which TRL does not lift.
    return trainer.is_fsdp_enabled or (is_zero3(trainer) and getattr(trainer, "_precompute_engine", None) is not None)


def model_for_sampling(trainer: Trainer) -> AbstractContextManager[PreTrainedModel]:
    """The trainer's model, with ZeRO-3's weights gathered so that each rank can run at its own pace."""
    if is_zero3(trainer) and not must_sample_in_step(trainer):
        return unwrap_model_for_generation(
            trainer.model_wrapped,
            trainer.accelerator,
            gradient_checkpointing_kwargs=trainer.args.activation_checkpointing_kwargs,
        )
    return nullcontext(trainer.model)


def by_name(stock_trainer: type, positional: tuple[object, ...]) -> Call:
    """The positional arguments that follow `args` in a stock trainer's signature, as keywords."""
    names = list(inspect.signature(stock_trainer).parameters)
    return dict(zip(names[names.index("args") + 1 :][: len(positional)], positional, strict=True))


def credit_method(trainer: Trainer, name: str, tag: str, paper: Mapping[str, str]) -> None:
    """Make the model card name this method and cite its paper."""
    trainer._name, trainer._paper = name, paper
    trainer._tag_names = [*trainer._tag_names, "trl-coverage", tag]
    trainer.model.add_model_tags(trainer._tag_names)


def withdraw_credit(trainer: Trainer) -> None:
    """Undo `credit_method`."""
    ours = set(trainer._tag_names) - set(type(trainer)._tag_names)
    del trainer._name, trainer._paper, trainer._tag_names
    trainer.model.model_tags[:] = [tag for tag in trainer.model.model_tags if tag not in ours]
