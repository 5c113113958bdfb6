"""What a saved model needs beside its weights."""

from copy import deepcopy
from pathlib import Path

from trl_coverage.compat.trainers import Trainer
from trl_coverage.core.prompt_format import PromptFormat, record_format
from trl_coverage.sampling.local.sampler import end_tokens


def complete_saved_model(trainer: Trainer, folder: Path, trained_on: PromptFormat | None) -> None:
    """PEFT saves no generation config, and TRL does not always list the token that training ended answers with."""
    config = deepcopy(trainer.model.generation_config)
    listed = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    ends = end_tokens(config, trainer.processing_class, chat=trained_on == "chat")
    if trained_on and (unlisted := [token for token in ends if token not in listed]):
        config.eos_token_id = [token for token in (*listed, *unlisted) if token is not None]
    config.to_json_file(folder / "generation_config.json")
    if trained_on:
        record_format(folder, trained_on)
