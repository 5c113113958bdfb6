"""Trainers that print and save nothing."""

import io
from contextlib import redirect_stdout
from tempfile import gettempdir
from typing import Any, NamedTuple

import datasets
import transformers
from datasets import Dataset
from transformers import PrinterCallback, TrainingArguments
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from trl_coverage.compat.trainers import Trainer
from trl_coverage.data.types import Row
from trl_coverage.training.dpo.config import CalDPOConfig
from trl_coverage.training.dpo.trainer import CalDPOTrainer
from trl_coverage.training.sft.config import CoverageSFTConfig
from trl_coverage.training.sft.trainer import CoverageSFTTrainer

_QUIET: dict[str, Any] = {
    "activation_checkpointing": False,
    "lr_scheduler_type": "constant",
    "save_strategy": "no",
    "disable_tqdm": True,
    "report_to": "none",
}


class Kind(NamedTuple):
    trainer: Any
    config: type[TrainingArguments]


STOCK_SFT, OUR_SFT = Kind(SFTTrainer, SFTConfig), Kind(CoverageSFTTrainer, CoverageSFTConfig)
STOCK_DPO, OUR_DPO = Kind(DPOTrainer, DPOConfig), Kind(CalDPOTrainer, CalDPOConfig)


def silence() -> None:
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()


def trained(kind: Kind, rows: list[Row], parts: dict[str, Any], settings: dict[str, Any]) -> tuple[Trainer, str]:
    """With what it printed. `parts` go to the trainer, and `settings` to its config."""
    with redirect_stdout(io.StringIO()) as printed:
        args = kind.config(gettempdir(), **_QUIET | settings)
        trainer = kind.trainer(args=args, train_dataset=Dataset.from_list(rows), **parts)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return trainer, printed.getvalue()
