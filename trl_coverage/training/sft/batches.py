"""An SFT trainer's data, for an objective that reads it before training."""

from collections.abc import Iterator

from datasets import Dataset

from trl_coverage.compat.trainers import SFTTrainer
from trl_coverage.compat.types import Call
from trl_coverage.errors import SetupError

ROWS_AT_ONCE = 256


def training_batches(trainer: SFTTrainer, loss_type: str) -> Iterator[Call]:
    """Through the trainer's own collator, so that the tokens and labels are exactly those it trains on."""
    data = trainer.train_dataset
    if not isinstance(data, Dataset) or "input_ids" not in data.column_names:
        raise SetupError(f"`{loss_type}` reads all references first, so it needs text data that is not a stream.")
    for columns in data.iter(ROWS_AT_ONCE):
        rows = zip(*columns.values(), strict=True)
        yield trainer.data_collator([dict(zip(columns, row, strict=True)) for row in rows])
