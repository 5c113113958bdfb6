"""Finding a model's parts, whether its name is that of a whole model or of an adapter."""

import os
import re
from typing import TypeAlias

from peft import PeftConfig, PeftModel, load_peft_weights
from torch.nn import Module
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase, ProcessorMixin
from transformers.utils import find_adapter_config_file, has_file

from trl_coverage.errors import SetupError

ModelOrName: TypeAlias = str | os.PathLike[str] | PreTrainedModel | PeftModel
Processor: TypeAlias = PreTrainedTokenizerBase | ProcessorMixin

_NOISE_RATE = re.compile(r"dropout|pdrop|layerdrop|jitter_noise")


def saved_adapter(name_or_path: str, revision: str | None = None) -> PeftConfig | None:
    """The config of the adapter in a folder or Hub repository, or None where it holds a whole model."""
    if find_adapter_config_file(name_or_path, revision=revision) is None:
        return None
    return PeftConfig.from_pretrained(name_or_path, revision=revision)


def tokenizer_source(name_or_path: str, revision: str | None = None) -> tuple[str, str | None]:
    """Where the tokenizer is, and at which revision. An adapter saved without one uses its base model's."""
    adapter = saved_adapter(name_or_path, revision)
    if adapter is None or has_file(name_or_path, "tokenizer_config.json", revision=revision):
        return name_or_path, revision
    return adapter.base_model_name_or_path, adapter.revision


def locate_model(name: str, revision: str | None, trust_remote_code: bool) -> PeftConfig | None:
    """`saved_adapter`, after making sure that there is a model to load, without loading it."""
    base = name
    try:
        adapter = saved_adapter(name, revision)
        if adapter is not None:
            base, revision = adapter.base_model_name_or_path, adapter.revision
        AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        role = "The model" if base == name else "The adapter's base model"
        raise SetupError(f"{role} {base} cannot be loaded: {error}") from None
    return adapter


def tokenizer_of(processor: Processor) -> PreTrainedTokenizerBase:
    """A multimodal processor's tokenizer, or the tokenizer itself."""
    return getattr(processor, "tokenizer", processor)


def embedding_names(model: PreTrainedModel) -> tuple[str, str]:
    """Those of the input and the output embeddings, among the model's modules."""
    names = {module: name for name, module in model.named_modules()}
    return names[model.get_input_embeddings()], names[model.get_output_embeddings()]


def fit_vocabulary(
    base: PreTrainedModel, processor: Processor, adapter: str | None = None, revision: str | None = None
) -> None:
    """Give the base model as many embeddings as it had while the adapter was trained, more or fewer."""
    has = base.config.get_text_config().vocab_size
    saved = load_peft_weights(adapter, device="cpu", revision=revision) if adapter else {}
    whole = re.compile(rf".*\.({'|'.join(embedding_names(base))})(\.token_adapter)?(\.base_layer)?\.weight")
    sizes = (len(weight) for name, weight in saved.items() if whole.fullmatch(name))
    if (had := next(sizes, max(len(tokenizer_of(processor)), has))) != has:
        base.resize_token_embeddings(had, mean_resizing=False)


def noise_rates(model: Module) -> list[tuple[Module, str]]:
    """The dropout rates above zero that layers keep as plain floats, which TRL's `disable_dropout` misses."""
    return [
        (module, name)
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, float) and value and _NOISE_RATE.search(name)
    ]


def underlying(model: PreTrainedModel | PeftModel) -> PreTrainedModel:
    """The transformers model inside PEFT's wrapper."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def works_on_sequences(adapter: PeftConfig) -> bool:
    """Such an adapter is no change of weights: it adds tokens, or turns itself on partway."""
    return bool(
        adapter.is_prompt_learning or adapter.is_adaption_prompt or getattr(adapter, "alora_invocation_tokens", None)
    )


def trains_base_biases(model: Module) -> bool:
    """With LoRA's `bias` on, turning the adapter off no longer gives the model that training started from."""
    return any(getattr(adapter, "bias", "none") != "none" for adapter in getattr(model, "peft_config", {}).values())


def has_length_dependent_positions(config: PreTrainedConfig) -> bool:
    """These kinds of rotary embedding change with the longest row of a batch."""
    return any(kind in str(getattr(config, "rope_parameters", None)) for kind in ("dynamic", "longrope"))


def layer_configs(config: PreTrainedConfig) -> list[PreTrainedConfig]:
    """Where layers differ in a setting, as Gemma 4's do, reading it from the whole model's config raises."""
    text = config.get_text_config()
    return [*text.per_layer_config] if getattr(text, "num_hidden_layers", None) else [text]
