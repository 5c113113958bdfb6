"""What a saved model needs beside its weights."""

import os
from copy import deepcopy
from pathlib import Path

from trl import DPOConfig, SFTConfig

from trl_coverage.compat.trainers import Trainer
from trl_coverage.core.models import ModelOrName
from trl_coverage.core.prompt_format import PromptFormat, record_format
from trl_coverage.core.start_model import START_RECORD, StartModel
from trl_coverage.sampling.local.sampler import end_tokens

from .adapters import loading_kwargs


def complete_saved_model(
    trainer: Trainer, folder: Path, trained_on: PromptFormat | None, start: StartModel | None
) -> None:
    """PEFT saves no generation config, and TRL does not always list the token that training ended answers with."""
    config = deepcopy(trainer.model.generation_config)
    listed = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    ends = end_tokens(config, trainer.processing_class, chat=trained_on == "chat")
    if trained_on and (unlisted := [token for token in ends if token not in listed]):
        config.eos_token_id = [token for token in (*listed, *unlisted) if token is not None]
    config.to_json_file(folder / "generation_config.json")
    if trained_on:
        record_format(folder, trained_on)
    if start:
        START_RECORD.write(folder, start)


def start_model(model: ModelOrName, args: SFTConfig | DPOConfig) -> StartModel | None:
    """A model in memory may have been trained or merged since it was loaded, so its name says nothing."""
    if not isinstance(model, str | os.PathLike):
        return None
    return StartModel.named(os.fspath(model), loading_kwargs(args, None).get("revision"))
