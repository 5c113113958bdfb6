"""Loading and reading a model as TRL and transformers do, and changing it for the length of a block."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from torch.nn import Module
from transformers import (
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    ProcessorMixin,
    modeling_utils,
)
from transformers.integrations import deepspeed as deepspeed_integration
from trl.data_utils import _tokenize
from trl.trainer.utils import create_model_from_path

from .swapping import swapped


def load_model(name_or_path: str, **kwargs: object) -> PreTrainedModel:
    return create_model_from_path(name_or_path, **kwargs)


@contextmanager
def unsharded_loading() -> Iterator[None]:
    """Within this block a helper model loads whole. Under ZeRO-3 or FSDP, transformers would take it for the policy."""
    with (
        swapped(deepspeed_integration, _hf_deepspeed_config_weak_ref=None),
        swapped(modeling_utils, is_fsdp_enabled=lambda: False),
    ):
        yield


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


@contextmanager
def zeroed(rates: list[tuple[Module, str]]) -> Iterator[None]:
    """For the dropout rates that layers keep as plain floats."""
    with ExitStack() as swaps:
        for module, name in rates:
            swaps.enter_context(swapped(module, **{name: 0.0}))
        yield


@contextmanager
def generating_by(model: Module, config: GenerationConfig) -> Iterator[None]:
    """Unset fields would be filled from the model's own config, penalties included.

    PEFT's wrappers lend their attributes to one another, so each module gets back exactly what it held itself.
    """
    names = ("generation_config", "prepare_inputs_for_generation")
    before = {
        module: {name: vars(module)[name] for name in names if name in vars(module)} for module in model.modules()
    }
    try:
        for module, held in before.items():
            if "generation_config" in held:
                vars(module)["generation_config"] = config
        yield
    finally:
        for module, held in before.items():
            for name in names:
                vars(module).pop(name, None)
            vars(module).update(held)
