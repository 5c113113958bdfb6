"""A model in a folder or on the Hub. All that a study must know of it is known before its weights are loaded."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import torch
from accelerate import PartialState
from peft import PeftModel
from transformers import AutoConfig, AutoTokenizer, BitsAndBytesConfig, GenerationConfig, PreTrainedModel

from trl_coverage.compat.model_internals import load_model
from trl_coverage.core.keys import key
from trl_coverage.core.model_version import version_of
from trl_coverage.core.models import fit_vocabulary, locate_model, tokenizer_source
from trl_coverage.core.prompt_format import PromptFormat, recorded_format
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import as_setup_error

from .local.sampler import LocalSampler, Share, encode_prompt
from .statistics import NO_STATISTICS, Statistics
from .turns import end_tokens
from .types import ModelIdentity, Request, Sample


@dataclass(kw_only=True)
class LoadingKeys:
    model_revision: str | None = key(None, "The model's branch, tag or commit.")
    dtype: str | None = key(
        None, "By default float32 on the CPU, else the model's own.", choices=["auto", "bfloat16", "float16", "float32"]
    )
    attn_implementation: str | None = key(None, "As in transformers.")
    load_in_4bit: bool = key(False, "Load the base model in NF4.")
    trust_remote_code: bool = key(False, "Allow the model's own code to run.")


class SavedModel:
    @as_setup_error()
    def __init__(self, name: str, keys: LoadingKeys, ranks: PartialState | None = None) -> None:
        self.name, self.keys, self.ranks, revision = name, keys, ranks, keys.model_revision
        self.adapter = locate_model(name, revision, keys.trust_remote_code)
        self.base, self.base_revision = name, revision
        if self.adapter is not None:
            self.base, self.base_revision = self.adapter.base_model_name_or_path, self.adapter.revision
        self._base_first = list(dict.fromkeys([(self.base, self.base_revision), (name, revision)]))
        self.device = ranks.device if ranks else torch.accelerator.current_accelerator(True) or torch.device("cpu")
        self.dtype = keys.dtype or ("float32" if self.device.type == "cpu" else "auto")

        (source, source_revision), trust = tokenizer_source(name, revision), keys.trust_remote_code
        self.tokenizer = AutoTokenizer.from_pretrained(source, revision=source_revision, trust_remote_code=trust)
        self.config = AutoConfig.from_pretrained(self.base, revision=self.base_revision, trust_remote_code=trust)
        self.generation_config = GenerationConfig.from_model_config(self.config)
        for folder, version in self._base_first:
            with suppress(OSError):
                saved = GenerationConfig.from_pretrained(folder, revision=version)
                self.generation_config = self.generation_config if saved.eos_token_id is None else saved

    def end_tokens(self, chat: bool) -> list[int]:
        return end_tokens(self.generation_config, self.tokenizer, chat)

    @as_setup_error()
    def trained_on(self) -> PromptFormat | None:
        return next(filter(None, (recorded_format(*each) for each in reversed(self._base_first))), None)

    def identity(self, chat: bool) -> ModelIdentity:
        adapter = self.adapter and version_of(self.name, self.keys.model_revision, "adapter_config.json")
        weights = version_of(self.base, self.base_revision)
        return ModelIdentity(weights, adapter, self.dtype, self.keys.load_in_4bit, self.end_tokens(chat))

    def check(self, prompts: Sequence[Prompt], max_new_tokens: int) -> None:
        """Refuses a prompt that is too long."""
        for prompt in prompts:
            encode_prompt(self.tokenizer, self.config, prompt, max_new_tokens)

    @cached_property
    @as_setup_error()
    def loaded(self) -> PreTrainedModel:
        keys = self.keys
        options: dict[str, object] = {"dtype": self.dtype, "attn_implementation": keys.attn_implementation}
        if (self.ranks and self.ranks.num_processes > 1) or self.device.type == "mps":
            options["device_map"] = {"": self.device}
        if keys.load_in_4bit:
            compute = "bfloat16" if self.dtype == "auto" else self.dtype
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=compute
            )
        trust = keys.trust_remote_code
        model = load_model(self.base, revision=self.base_revision, trust_remote_code=trust, **options)
        model.generation_config.eos_token_id = self.generation_config.eos_token_id
        if self.adapter is None:
            return model
        fit_vocabulary(model, self.tokenizer, self.name, keys.model_revision)
        adapted = PeftModel.from_pretrained(model, self.name, revision=keys.model_revision)
        return adapted.merge_and_unload() if _merges_exactly(adapted) else adapted


@dataclass(frozen=True)
class SavedModelSampler:
    """Draws this rank's share. A store that lacks nothing never loads the weights."""

    model: SavedModel
    batch_size: int
    statistics: Statistics = NO_STATISTICS

    def draw(self, requests: Sequence[Request]) -> Iterator[list[Sample]]:
        model, ranks = self.model, PartialState()
        prompts = {each.prompt_index: each.prompt for each in requests}
        model.check([*prompts.values()], max(each.params.max_new_tokens for each in requests))
        share = Share(ranks.process_index, ranks.num_processes, self.batch_size)
        return LocalSampler(model.loaded, model.tokenizer, self.batch_size, self.statistics, share).draw(requests)


def _merges_exactly(model: PeftModel) -> bool:
    """Merging saves time. It loses nothing for plain LoRA on float32 layers whose weights no other layer shares."""
    adapter = model.active_peft_config
    if adapter.peft_type != "LORA" or adapter.alora_invocation_tokens:
        return False
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    untouched = all(isinstance(layer, torch.nn.Embedding | torch.nn.Linear) for layer in embeddings)
    return untouched and model.dtype == torch.float32 and not getattr(model, "is_quantized", False)
