"""The model that a study samples from. Its identity and end tokens are known before its weights are loaded."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from accelerate import PartialState
from peft import PeftModel
from transformers import BitsAndBytesConfig

from .. import _trl
from ..core.model_version import commit_of as commit_of
from ..core.model_version import version_of as version_of
from ..data.prompts import Prompt
from ..errors import SetupError, as_setup_error
from ..models import fit_vocabulary
from ..sampling.prompting import with_open_block
from ..sampling.sampler import Sampler, encode_prompt, share_of
from ..sampling.settings import Request
from ..sampling.statistics import NO_STATISTICS, Statistics
from .config import StudyConfig
from .drawing import Missing, Record, record_of
from .model_files import ModelFiles


class Subject:
    @as_setup_error()
    def __init__(
        self,
        config: StudyConfig,
        conversational: bool,
        ranks: PartialState | None = None,
        statistics: Statistics = NO_STATISTICS,
    ) -> None:
        assert config.model_name_or_path is not None
        self.config, self.ranks, self.name, self.statistics = config, ranks, config.model_name_or_path, statistics
        files = ModelFiles(self.name, config.model_revision, config.trust_remote_code)
        self.adapter, self.base, self.base_revision = files.adapter, files.base, files.base_revision
        self.tokenizer, self.model_config = files.tokenizer, files.config
        self.chat, self.end_tokens = conversational, files.end_tokens(conversational)
        self.device = ranks.device if ranks else torch.accelerator.current_accelerator(True) or torch.device("cpu")
        self.dtype = config.dtype or ("float32" if self.device.type == "cpu" else "auto")

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All about the model that decides what is drawn. A moved folder is the same model; a retrained one is not."""
        adapter = self.adapter and version_of(self.name, self.config.model_revision, "adapter_config.json")
        return {
            "model": version_of(self.base, self.base_revision),
            "adapter": adapter,
            "dtype": self.dtype,
            "load_in_4bit": self.config.load_in_4bit,
            "end_tokens": self.end_tokens,
        }

    def encode(self, prompt: Prompt) -> tuple[int, ...]:
        """Refuses a prompt that is too long, without loading the weights."""
        try:
            room = self.config.decoding.max_new_tokens
            return encode_prompt(self.tokenizer, self.model_config, prompt.content, prompt.template_kwargs, room)
        except SetupError as error:
            raise SetupError(f"{prompt.where}: {error}") from None

    def draw(self, prompts: Sequence[Prompt], missing: Missing) -> Iterator[list[Record]]:
        """This rank's share."""
        assert self.ranks is not None
        config, ranks = self.config, self.ranks
        encoded = list(map(self.encode, prompts))
        sampler = Sampler(
            self.model, self.tokenizer, config.decoding, config.batch_size, self.statistics, chat=self.chat
        )
        order = sampler.order(encoded)
        requests = (Request(at, encoded[at], prompts[at].id, *each) for at in order for each in missing(prompts[at]))
        for batch in sampler.run(share_of(requests, ranks.process_index, ranks.num_processes, config.batch_size)):
            whole = (with_open_block(sample, encoded[sample.prompt_index], self.tokenizer) for sample in batch)
            yield [record_of(prompts[sample.prompt_index], vars(sample)) for sample in whole]

    @cached_property
    @as_setup_error()
    def model(self) -> Any:
        config = self.config
        options: dict[str, Any] = {"dtype": self.dtype, "attn_implementation": config.attn_implementation}
        if (self.ranks and self.ranks.num_processes > 1) or self.device.type == "mps":
            options["device_map"] = {"": self.device}
        if config.load_in_4bit:
            compute = "bfloat16" if self.dtype == "auto" else self.dtype
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=compute
            )
        trust = config.trust_remote_code
        model = _trl.load_model(self.base, revision=self.base_revision, trust_remote_code=trust, **options)
        model.generation_config.eos_token_id = self.end_tokens
        if self.adapter is None:
            return model
        fit_vocabulary(model, self.tokenizer, self.name, config.model_revision)
        adapted = PeftModel.from_pretrained(model, self.name, revision=config.model_revision)
        return adapted.merge_and_unload() if _merges_exactly(adapted) else adapted


def _merges_exactly(model: PeftModel) -> bool:
    """Merging saves time. It loses nothing for plain LoRA on float32 layers whose weights no other layer shares."""
    adapter = model.active_peft_config
    if adapter.peft_type != "LORA" or adapter.alora_invocation_tokens:
        return False
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    untouched = all(isinstance(layer, torch.nn.Embedding | torch.nn.Linear) for layer in embeddings)
    return untouched and model.dtype == torch.float32 and not getattr(model, "is_quantized", False)
