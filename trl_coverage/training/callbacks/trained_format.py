"""Whether a trainer's rows are conversations or plain text."""

from trl.data_utils import is_conversational

from trl_coverage.compat.trainers import Trainer
from trl_coverage.core.models import tokenizer_of
from trl_coverage.core.modes import keeping_random_state
from trl_coverage.core.prompt_format import PromptFormat
from trl_coverage.sampling.prompting import is_rendered


def format_of_rows(trainer: Trainer) -> PromptFormat | None:
    """Call this before training, since it reads the first row of a stream."""
    with keeping_random_state():
        row = next(iter(trainer.train_dataset or ()), None)
    if row is None:
        return None
    # Packed, tokenized or formatted conversations show only in their tokens.
    tokenizer, ids = tokenizer_of(trainer.processing_class), row.get("prompt_ids", row.get("input_ids", []))
    return "chat" if is_conversational(row) or is_rendered(tokenizer.decode(ids), tokenizer) else "text"
