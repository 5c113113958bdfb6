"""Every use of TRL's and transformers' private attributes. `tests/test_trl_contract.py` holds each to account."""

import inspect
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.integrations import deepspeed as deepspeed_integration
from transformers.utils import ModelOutput
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id
from trl.data_utils import _tokenize
from trl.models import unwrap_model_for_generation
from trl.trainer import utils as trainer_utils
from trl.trainer.utils import create_model_from_path

from .errors import SetupError

REFERENCE_KEYS = ("ref_chosen_logps", "ref_rejected_logps")
REWARDS_KEY = "target_rewards"


Call = dict[str, Any]  # a batch, or the keywords of a forward pass
Loss = Tensor | tuple[Tensor, ModelOutput]  # with the outputs where they are asked for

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

    def __init__(self, model: Any, on_output: Callable[[Any, Mapping[str, Any]], None]) -> None:
        self._tapped = model
        self._on_output = on_output

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = self._tapped(*args, **kwargs)
        if kwargs.get("fused_lm_head"):
            self._on_output(output, kwargs)
        return output

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tapped, name)


def head_tiles_for(device: torch.device, positions: int) -> AbstractContextManager[None]:
    """On the CPU, have the head work through the vocabulary in tiles that stay in the processor's cache."""
    if device.type != "cpu":
        return nullcontext()
    return swapped(trainer_utils, _CHUNKED_LOGPROB_CHUNK_SIZE=min(max(2**20 // positions, 512), 32768))


def with_per_token_values(output: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """The logits-free head's output, with each of its per-token fields converted."""
    values = {name: convert(value) for name, value in output.items() if name != "loss"}
    return type(output)(loss=-values["log_probs"].sum() / values["label_mask"].sum(), **values)


def loss_bypassed(trainer: Any, loss_type: str) -> SetupError:
    return SetupError(
        f"`{loss_type}` cannot be applied: a `compute_loss` that {type(trainer).__name__} inherits bypasses TRL's. "
        "Have it call `super().compute_loss(model, ...)`."
    )


def as_plain_nll(args: Any) -> AbstractContextManager[None]:
    """Within this block `SFTTrainer` neither refuses our `loss_type` nor applies weights of its own."""
    return swapped(args, loss_type="nll") if hasattr(args, "loss_type") else nullcontext()


def load_model(name_or_path: str, **kwargs: Any) -> PreTrainedModel:
    return create_model_from_path(name_or_path, **kwargs)


def unsharded_loading() -> AbstractContextManager[None]:
    """Within this block a helper model loads whole. In a ZeRO-3 run, transformers would shard every model it loads."""
    return swapped(deepspeed_integration, _hf_deepspeed_config_weak_ref=None)


def prompt_token_ids(processor: Any, prompt: Any, template_kwargs: Mapping[str, Any]) -> list[int]:
    """Exactly the tokens that TRL's trainers put before a completion."""
    return _tokenize(processor, prompt, add_generation_prompt=True, **template_kwargs)["input_ids"]


def attention_of(config: Any) -> str:
    return config._attn_implementation


def leave_out_of_ddp(model: Any, names: list[str]) -> None:
    model._ddp_params_and_buffers_to_ignore = names


def uses_default_cache(model: PreTrainedModel) -> bool:
    return model._supports_default_dynamic_cache()


def end_of_turn_token(tokenizer: Any) -> int | None:
    return get_chat_template_end_of_turn_token_id(tokenizer)


def _is_zero3(trainer: Any) -> bool:
    return trainer.is_deepspeed_enabled and trainer.accelerator.state.deepspeed_plugin.zero_stage == 3


@contextmanager
def _one_zero3_engine(trainer: Any) -> Iterator[None]:
    """While references are precomputed. A second engine renumbers the modules, under the first one's hooks."""
    if not _is_zero3(trainer):
        yield
        return
    with swapped(trainer, _precompute_engine=trainer.deepspeed):
        yield
        if (engine := trainer._precompute_engine) is not trainer.deepspeed:
            engine.empty_partition_cache()
            engine.destroy()


def shards_weights(trainer: Any) -> bool:
    return trainer.is_fsdp_enabled or _is_zero3(trainer)


def must_sample_in_step(trainer: Any) -> bool:
    """Whether every forward pass gathers weights, so that all ranks have to make the very same calls."""
    # The stock trainer's precomputing leaves a second set of ZeRO-3 hooks on the model, which TRL does not lift.
    return trainer.is_fsdp_enabled or (_is_zero3(trainer) and getattr(trainer, "_precompute_engine", None) is not None)


def model_for_sampling(trainer: Any) -> AbstractContextManager[Any]:
    """The trainer's model, with ZeRO-3's weights gathered so that each rank can run at its own pace."""
    if _is_zero3(trainer) and not must_sample_in_step(trainer):
        return unwrap_model_for_generation(
            trainer.model_wrapped,
            trainer.accelerator,
            gradient_checkpointing_kwargs=trainer.args.activation_checkpointing_kwargs,
        )
    return nullcontext(trainer.model)


def by_name(stock_trainer: type, positional: tuple[Any, ...]) -> dict[str, Any]:
    """The positional arguments that follow `args` in a stock trainer's signature, as keywords."""
    names = list(inspect.signature(stock_trainer).parameters)
    return dict(zip(names[names.index("args") + 1 :][: len(positional)], positional, strict=True))


def credit_method(trainer: Any, name: str, tag: str, paper: Mapping[str, str]) -> None:
    """Make the model card name this method and cite its paper."""
    trainer._name, trainer._paper = name, paper
    trainer._tag_names = [*trainer._tag_names, "trl-coverage", tag]
    trainer.model.add_model_tags(trainer._tag_names)


def withdraw_credit(trainer: Any) -> None:
    """Undo `credit_method`."""
    ours = set(trainer._tag_names) - set(type(trainer)._tag_names)
    del trainer._name, trainer._paper, trainer._tag_names
    trainer.model.model_tags[:] = [tag for tag in trainer.model.model_tags if tag not in ours]


def count_tokens_per_step(trainer: Any) -> None:
    """Have the loss divided by the predicted tokens of the whole optimizer step, whatever the architecture.

    transformers guesses both flags from the model's own loss, which the logits-free head never uses.
    """
    trainer.model_accepts_loss_kwargs = True
    trainer._loss_shifts_labels = True


def with_reference_given(trainer: Any, losses: list[tuple[str, float]]) -> AbstractContextManager[None]:
    """Within this block a DPO trainer computes only `losses`, and reads the reference from the batch."""
    return swapped(
        trainer,
        precompute_ref_logps=True,
        loss_types=[name for name, _ in losses],
        loss_weights=[weight for _, weight in losses],
    )


def with_reference(batch: Mapping[str, Any], reference: Tensor) -> dict[str, Any]:
    return {**batch, **dict(zip(REFERENCE_KEYS, reference.unbind(dim=1), strict=True))}


def supply_reference(trainer: Any, log_probs: Callable[[Mapping[str, Any]], Tensor | None]) -> None:
    """Have a DPO trainer take each batch's reference from `log_probs`, unless that gives None."""
    compute = trainer._compute_loss

    def _compute_loss(model: Any, inputs: Mapping[str, Any], return_outputs: bool) -> Any:
        reference = log_probs(inputs)
        if reference is None:
            return compute(model, inputs, return_outputs)
        with swapped(trainer, precompute_ref_logps=True):
            return compute(model, with_reference(inputs, reference), return_outputs)

    trainer._compute_loss = _compute_loss


def reference_log_probs(trainer: Any, batch: Mapping[str, Any]) -> Tensor:
    """[B, 2] summed log-probabilities of the chosen and rejected responses under a DPO trainer's reference."""
    if trainer.precompute_ref_logps:
        # No reference model need exist, and TRL would then score the policy.
        return torch.stack([batch[key] for key in REFERENCE_KEYS], dim=1)
    return _score(trainer, trainer.model if trainer.ref_model is None else trainer.ref_model, batch)


def policy_log_probs(trainer: Any, batch: Mapping[str, Any]) -> Tensor:
    """[B, 2] the same under the policy, without gradients."""
    with swapped(trainer, ref_model=trainer.model):  # TRL leaves the adapter on when there is a reference model
        return _score(trainer, trainer.model, batch)


def _score(trainer: Any, model: Any, batch: Mapping[str, Any]) -> Tensor:
    return torch.stack(trainer.compute_ref_log_probs(model, batch), dim=1)


class SFTHooks:
    """Private `SFTTrainer` methods, turned into calls of our own."""

    prepare_rows: Callable[..., Any]
    train_sampler: Any

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        stock: Any = super()
        return stock._get_train_sampler(train_dataset) if self.train_sampler is None else self.train_sampler

    def _prepare_dataset(
        self, dataset: Any, processing_class: Any, args: Any, packing: bool, formatting_func: Any, dataset_name: str
    ) -> Any:
        stock: Any = super()
        return self.prepare_rows(
            stock._prepare_dataset, dataset, processing_class, args, packing, formatting_func, dataset_name
        )


class DPOHooks:
    """Private `DPOTrainer` methods, turned into calls of our own or mended for absolute rewards."""

    args: Any
    accelerator: Any
    reward_columns: list[str]
    prepare_rows: Callable[..., Any]
    before_reference_is_used: Callable[[], None]
    batch_loss: Callable[[Any, Any, Any, bool], Any]
    _precompute_model_hash: str
    _signature_columns: list[str]

    def _prepare_dataset(self, dataset: Any, processing_class: Any, args: Any, dataset_name: str) -> Any:
        stock: Any = super()
        return self.prepare_rows(stock._prepare_dataset, dataset, processing_class, args, dataset_name)

    def _compute_loss(self, model: Any, inputs: Any, return_outputs: bool) -> Any:
        # Below `compute_loss`, so that a user's override of it sees the whole loss in either order of inheritance.
        stock: Any = super()
        return self.batch_loss(stock._compute_loss, model, inputs, return_outputs)

    def _set_signature_columns_if_needed(self) -> None:
        stock: Any = super()
        stock._set_signature_columns_if_needed()
        self._signature_columns = list(dict.fromkeys([*self._signature_columns, *self.reward_columns]))

    def _prepare_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        # Under DeepSpeed, transformers casts every float input to bf16, which moves -300 by up to a whole nat.
        stock: Any = super()
        exact = {key: inputs[key].to(self.args.device) for key in (*REFERENCE_KEYS, REWARDS_KEY) if key in inputs}
        return {**stock._prepare_inputs(inputs), **exact}

    def _precompute_ref_logps(self, dataset: Any, name: str, batch_size: int) -> Any:
        stock: Any = super()
        self.before_reference_is_used()
        # TRL keys its cache on the data and the weights alone, and ZeRO-3 hides even the weights from it.
        args = self.args
        key = (
            self._precompute_model_hash,
            args.max_length,
            args.truncation_mode,
            args.ld_alpha,
            args.disable_dropout,
            self.accelerator.mixed_precision,
            uuid.uuid4() if _is_zero3(self) else None,
        )
        with swapped(self, _precompute_model_hash=repr(key)), _one_zero3_engine(self):
            return stock._precompute_ref_logps(dataset, name, batch_size)
