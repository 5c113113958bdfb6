"""Starting from a saved adapter, which TRL's trainers cannot load themselves."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from peft import PeftConfig, PeftModel, get_peft_model
from transformers import AutoProcessor, AutoTokenizer, BitsAndBytesConfig, PreTrainedModel
from trl import DPOConfig, SFTConfig

from trl_coverage.compat.arguments import already_applied
from trl_coverage.compat.model_internals import load_model
from trl_coverage.compat.types import Call
from trl_coverage.core.models import ModelOrName, Processor, fit_vocabulary, saved_adapter, tokenizer_source
from trl_coverage.errors import SetupError, refuse

# What a trained adapter cannot change.
_SHAPE_FIELDS = ("peft_type", "r", "lora_alpha", "use_rslora", "use_dora", "modules_to_save")


def loading_kwargs(args: SFTConfig | DPOConfig, quantization_config: BitsAndBytesConfig | None) -> Call:
    """The keywords with which TRL would load a model for these arguments."""
    kwargs: Call = {"trust_remote_code": args.trust_remote_code, **cast(Call, args.model_init_kwargs or {})}
    if quantization_config is not None:
        kwargs["quantization_config"] = quantization_config
    if args.world_size > 1 or args.deepspeed_plugin is not None:
        kwargs["device_map"] = None
    return kwargs


def load_processor(model: PreTrainedModel, source: str, revision: str | None, args: SFTConfig | DPOConfig) -> Processor:
    loader = AutoProcessor if "image" in model.input_modalities else AutoTokenizer
    return loader.from_pretrained(source, revision=revision, trust_remote_code=args.trust_remote_code)


@contextmanager
def adapter_loaded(model: ModelOrName, args: SFTConfig | DPOConfig, kwargs: Call) -> Iterator[Call]:
    """Yield a trainer's keywords, with `model` loaded for further training if it names an adapter."""
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    loading = loading_kwargs(args, kwargs.get("quantization_config"))
    revision = loading.get("revision")
    adapter = saved_adapter(model, revision) if isinstance(model, str) else None
    if adapter is None:
        yield {**kwargs, "model": model}
        return

    wanted = kwargs.get("peft_config") or adapter
    refuse(_conflicts(model, adapter, wanted))
    base = load_model(adapter.base_model_name_or_path, **loading | {"revision": adapter.revision})
    _check_targets(model, base, adapter, wanted)

    processor = kwargs.get("processing_class") or load_processor(base, *tokenizer_source(model, revision), args)
    fit_vocabulary(base, processor, model, revision)

    if hasattr(wanted, "lora_dropout"):
        adapter.lora_dropout = wanted.lora_dropout
    # ZeRO-3 cannot gather parameters of mixed dtypes.
    one_dtype = args.deepspeed_plugin is not None and args.deepspeed_plugin.zero_stage == 3
    policy = PeftModel.from_pretrained(
        base,
        model,
        config=adapter,
        revision=revision,
        is_trainable=True,
        autocast_adapter_dtype=not one_dtype or "quantization_config" in loading,
    )
    spent = {"peft_config": None, "quantization_config": None}
    with already_applied(args, "model_init_kwargs"):
        yield {**kwargs, **spent, "model": policy, "processing_class": processor}


def _conflicts(name: str, saved: PeftConfig, wanted: PeftConfig) -> Iterator[str]:
    for field in _SHAPE_FIELDS:
        has, asked = getattr(saved, field, None), getattr(wanted, field, None)
        if asked is not None and asked != has:
            yield f"The adapter in {name} has {field}={has!r} and cannot continue with {field}={asked!r}."


def _check_targets(name: str, base: PreTrainedModel, saved: PeftConfig, wanted: PeftConfig) -> None:
    def targets(config: PeftConfig) -> tuple[object, object]:
        return getattr(config, "target_modules", None), getattr(config, "target_parameters", None)

    def adapted_layers(config: PeftConfig) -> set[str]:
        with torch.device("meta"):
            skeleton = get_peft_model(type(base)(copy.deepcopy(base.config)), copy.deepcopy(config))
        return {*skeleton.targeted_module_names, *skeleton.targeted_parameter_names}

    # PEFT saves "all-linear" as a list of names, so equal targets can be spelt differently.
    if any(targets(wanted)) and targets(wanted) != targets(saved) and adapted_layers(wanted) != adapted_layers(saved):
        raise SetupError(
            f"The adapter in {name} targets {saved.target_modules} and cannot continue on other layers. "
            "Leave the LoRA targets unset."
        )
