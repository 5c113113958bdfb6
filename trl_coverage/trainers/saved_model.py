"""What a saved model needs beside its weights."""

from pathlib import Path

from transformers import Trainer

from ..core.prompt_format import PromptFormat, record_format


def complete_saved_model(trainer: Trainer, folder: Path, trained_on: PromptFormat | None = None) -> None:
    """PEFT saves no generation config, and so none of the end tokens that training added."""
    if getattr(trainer.model, "peft_config", None):
        trainer.model.generation_config.save_pretrained(folder)
    if trained_on:
        record_format(folder, trained_on)
