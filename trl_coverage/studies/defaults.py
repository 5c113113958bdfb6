"""The keys whose defaults follow the model and the data. What a folder's samples were drawn with comes first."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from accelerate import PartialState

from ..core.prompt_format import PromptFormat
from ..data.prompts import Prompt
from ..sampling.length import default_length
from ..sampling.prompting import FormatChoice, choose_format, format_of, in_format
from ..sampling.store import is_header, sample_store
from ..sampling.turns import end_of_turn_token
from .config import StudyConfig
from .model_files import ModelFiles

Config = TypeVar("Config", bound=StudyConfig)


@dataclass(frozen=True)
class Drawn:
    """How the samples that a folder already holds were drawn."""

    max_new_tokens: int
    stop: list[str]
    turned_into: PromptFormat | None
    stored_as: PromptFormat


def drawn_before(config: StudyConfig) -> Drawn | None:
    for path in () if config.overwrite_output_dir else sample_store(config.folder, {}).files():
        with path.open("rb") as file:
            try:
                header, first = map(json.loads, islice(file, 2))
            except ValueError:  # cut short by a kill, or not a store; opening the store deals with both
                continue
        if isinstance(header, dict) and is_header(header) and "max_new_tokens" in (settings := header["settings"]):
            stored_as = "text" if isinstance(first["prompt"], str) else "chat"
            return Drawn(settings["max_new_tokens"], settings["stop"], settings.get("prompt_format"), stored_as)
    return None


def format_for(config: StudyConfig, prompts: Sequence[Prompt], files: ModelFiles | None) -> FormatChoice:
    """`files` is None for a server's model that is not to be found here."""
    if config.prompt_format:
        return FormatChoice(config.prompt_format, "`prompt_format` says so")
    if drawn := drawn_before(config):
        is_mixed = len(set(map(format_of, prompts))) > 1
        target = drawn.turned_into or (None if is_mixed else drawn.stored_as)
        return FormatChoice(target, f"the samples in {config.folder} were drawn that way")
    if files is None:
        return FormatChoice(
            None, "the served model's files are not here to say more. A chat model needs `prompt_format: chat`"
        )
    stops = bool(files.tokenizer.chat_template) and end_of_turn_token(files.tokenizer) in files.end_tokens(chat=False)
    return choose_format(prompts, files.tokenizer, files.trained_on(), stops)


def with_format(config: Config, prompts: Sequence[Prompt], files: ModelFiles | None) -> Config:
    """Its `prompt_format` is then what the prompts are turned into, or None where they stay as typed."""
    choice = format_for(config, prompts, files)
    PartialState().print(choice.describe(prompts))
    return replace(config, prompt_format=choice.converts(prompts))


def with_length(config: Config, prompts: Sequence[Prompt], files: ModelFiles | None) -> Config:
    if config.max_new_tokens is not None:
        return config
    if drawn := drawn_before(config):
        length, reason = drawn.max_new_tokens, f"as for the samples in {config.folder}"
    else:
        seen = [in_format(prompt, config.prompt_format) for prompt in prompts]
        length = default_length(seen, config.least_length, files and files.tokenizer, files and files.config)
        reason = "which leaves room for every reference"
    PartialState().print(f"`max_new_tokens` is {length}, {reason}.")
    return replace(config, max_new_tokens=length)
