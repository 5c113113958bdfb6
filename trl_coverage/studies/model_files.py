"""All that is known of a model or an adapter before its weights are loaded."""

from contextlib import suppress

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ..core.prompt_format import PromptFormat, recorded_format
from ..errors import as_setup_error
from ..models import locate_model, tokenizer_source
from ..sampling.sampler import end_tokens


class ModelFiles:
    @as_setup_error()
    def __init__(self, name: str, revision: str | None, trust_remote_code: bool) -> None:
        self.name, self.revision = name, revision
        self.adapter = locate_model(name, revision, trust_remote_code)
        self.base, self.base_revision = name, revision
        if self.adapter is not None:
            self.base, self.base_revision = self.adapter.base_model_name_or_path, self.adapter.revision
        source, source_revision = tokenizer_source(name, revision)
        trust = {"trust_remote_code": trust_remote_code}
        self.tokenizer = AutoTokenizer.from_pretrained(source, revision=source_revision, **trust)
        self.config = AutoConfig.from_pretrained(self.base, revision=self.base_revision, **trust)
        self.generation_config = GenerationConfig.from_model_config(self.config)
        for folder, version in self._base_first():
            with suppress(OSError):
                saved = GenerationConfig.from_pretrained(folder, revision=version)
                self.generation_config = self.generation_config if saved.eos_token_id is None else saved

    def end_tokens(self, chat: bool) -> list[int]:
        return end_tokens(self.generation_config, self.tokenizer, chat)

    @as_setup_error()
    def trained_on(self) -> PromptFormat | None:
        return next(filter(None, (recorded_format(*each) for each in reversed(self._base_first()))), None)

    def _base_first(self) -> list[tuple[str, str | None]]:
        return list(dict.fromkeys([(self.base, self.base_revision), (self.name, self.revision)]))
