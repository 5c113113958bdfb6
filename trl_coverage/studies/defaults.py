"""The keys whose defaults follow the model and the data. What a folder's samples were drawn with comes first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from accelerate import PartialState

from trl_coverage.data.prompts import Prompt
from trl_coverage.sampling.length import default_length
from trl_coverage.sampling.prompting import FormatChoice, choose_format, format_of, in_format
from trl_coverage.sampling.saved_model import SavedModel
from trl_coverage.sampling.store import Stored, stored_in
from trl_coverage.sampling.turns import end_of_turn_token

from .config import StudyConfig

Config = TypeVar("Config", bound=StudyConfig)


def drawn_before(config: StudyConfig) -> Stored | None:
    return None if config.overwrite_output_dir else stored_in(config.folder)


def format_for(config: StudyConfig, prompts: Sequence[Prompt], model: SavedModel | None) -> FormatChoice:
    """`model` is None for a server's model that is not to be found here."""
    if config.prompt_format:
        return FormatChoice(config.prompt_format, "`prompt_format` says so")
    if drawn := drawn_before(config):
        is_mixed = len(set(map(format_of, prompts))) > 1
        target = drawn.provenance.prompt_format or (None if is_mixed else "text" if drawn.prompts_are_text else "chat")
        return FormatChoice(target, f"the samples in {config.folder} were drawn that way")
    if model is None:
        return FormatChoice(
            None, "the served model's files are not here to say more. A chat model needs `prompt_format: chat`"
        )
    stops = bool(model.tokenizer.chat_template) and end_of_turn_token(model.tokenizer) in model.end_tokens(chat=False)
    return choose_format(prompts, model.tokenizer, model.trained_on(), stops)


def with_format(config: Config, prompts: Sequence[Prompt], model: SavedModel | None) -> Config:
    """Its `prompt_format` is then what the prompts are turned into, or None where they stay as typed."""
    choice = format_for(config, prompts, model)
    PartialState().print(choice.describe(prompts))
    return replace(config, prompt_format=choice.converts(prompts))


def with_length(config: Config, prompts: Sequence[Prompt], model: SavedModel | None) -> Config:
    if config.max_new_tokens is not None:
        return config
    if drawn := drawn_before(config):
        length, reason = drawn.provenance.params.max_new_tokens, f"as for the samples in {config.folder}"
    else:
        seen = [in_format(prompt, config.prompt_format) for prompt in prompts]
        length = default_length(seen, config.least_length, model and model.tokenizer, model and model.config)
        reason = "which leaves room for every reference"
    PartialState().print(f"`max_new_tokens` is {length}, {reason}.")
    return replace(config, max_new_tokens=length)
