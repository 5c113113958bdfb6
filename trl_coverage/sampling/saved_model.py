"""A model in a folder or on the Hub. All that a study must know of it is known before its weights are loaded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from accelerate import PartialState
from peft import PeftConfig, PeftModel
from transformers import AutoConfig, AutoTokenizer, BitsAndBytesConfig, GenerationConfig, PreTrainedModel

from trl_coverage.compat.model_internals import load_model
from trl_coverage.core.keys import key
from trl_coverage.core.model_version import version_of
from trl_coverage.core.models import fit_vocabulary, locate_model, tokenizer_source
from trl_coverage.core.prompt_format import PromptFormat, recorded_format
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import as_setup_error

from .local.sampler import LocalSampler, Share, default_batch_size, encode_prompt
from .merging import merges_exactly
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
        self.keys, self.ranks, revision = keys, ranks, keys.model_revision
        self.version_of = cache(version_of)  # it reads all the weights
        self.weights_in(name, locate_model(name, revision, keys.trust_remote_code))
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

    def weights_in(self, name: str, adapter: PeftConfig | None) -> None:
        self.name, self.adapter, self.base, self.base_revision = name, adapter, name, self.keys.model_revision
        if adapter is not None:
            self.base, self.base_revision = adapter.base_model_name_or_path, adapter.revision

    def end_tokens(self, chat: bool) -> list[int]:
        return end_tokens(self.generation_config, self.tokenizer, chat)

    @as_setup_error()
    def trained_on(self) -> PromptFormat | None:
        return next(filter(None, (recorded_format(*each) for each in reversed(self._base_first))), None)

    def identity(self, chat: bool) -> ModelIdentity:
        adapter = self.adapter and self.version_of(self.name, self.keys.model_revision, "adapter_config.json")
        weights = self.version_of(self.base, self.base_revision)
        return ModelIdentity(weights, adapter, self.dtype, self.keys.load_in_4bit, self.end_tokens(chat))

    def check(self, prompts: Sequence[Prompt], max_new_tokens: int) -> None:
        """Refuses a prompt that is too long."""
        for prompt in prompts:
            encode_prompt(self.tokenizer, self.config, prompt, max_new_tokens)

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    @cached_property
    def loaded(self) -> PreTrainedModel:
        return ready_to_sample(self.load_unmerged())

    @as_setup_error()
    def load_unmerged(self, on_cpu: bool = False, dequantized: bool = False) -> PreTrainedModel | PeftModel:
        keys = self.keys
        options: dict[str, object] = {"dtype": self.dtype, "attn_implementation": keys.attn_implementation}
        if on_cpu:
            options |= {"device_map": {"": "cpu"}, "attn_implementation": None}
        elif (self.ranks and self.ranks.num_processes > 1) or self.device.type == "mps":
            options["device_map"] = {"": self.device}
        if keys.load_in_4bit:
            compute = "bfloat16" if self.dtype == "auto" else self.dtype
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=compute
            )
        trust = keys.trust_remote_code
        model = load_model(self.base, revision=self.base_revision, trust_remote_code=trust, **options)
        if dequantized and getattr(model, "is_quantized", False):
            model = model.dequantize()
        model.generation_config.eos_token_id = self.generation_config.eos_token_id
        if self.adapter is None:
            return model
        fit_vocabulary(model, self.tokenizer, self.name, keys.model_revision)
        return PeftModel.from_pretrained(model, self.name, revision=keys.model_revision, torch_device=str(model.device))


def ready_to_sample(model: PreTrainedModel | PeftModel) -> PreTrainedModel:
    """Merging saves time."""
    return model.merge_and_unload() if isinstance(model, PeftModel) and merges_exactly(model) else model


@dataclass(frozen=True)
class SavedModelSampler:
    """Draws this rank's share. A store that lacks nothing never loads the weights."""

    model: SavedModel
    batch_size: int | None
    statistics: Statistics = NO_STATISTICS
    load: Callable[[], PreTrainedModel] | None = None  # other weights than the model's own

    def draw(self, requests: Sequence[Request]) -> Iterator[list[Sample]]:
        model, ranks = self.model, PartialState()
        prompts = {each.prompt_index: each.prompt for each in requests}
        model.check([*prompts.values()], max(each.params.max_new_tokens for each in requests))
        share = Share(ranks.process_index, ranks.num_processes, self.batch_size or default_batch_size(model.device))
        weights = self.load() if self.load else model.loaded
        return LocalSampler(weights, model.tokenizer, self.batch_size, self.statistics, share).draw(requests)
