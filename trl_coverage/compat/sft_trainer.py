"""The private names of TRL's `SFTTrainer` that we use."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from trl import SFTConfig

from trl_coverage.core.models import Processor

from .swapping import swapped
from .trainers import SFTTrainer
from .types import Call, Data


def as_plain_nll(args: SFTConfig) -> AbstractContextManager[None]:
    """Within this block `SFTTrainer` neither refuses our `loss_type` nor applies weights of its own."""
    return swapped(args, loss_type="nll")


def count_tokens_per_step(trainer: SFTTrainer) -> None:
    """Have the loss divided by the predicted tokens of the whole optimizer step, whatever the architecture.

    transformers guesses both flags from the model's own loss, which the logits-free head never uses.
    """
    trainer.model_accepts_loss_kwargs = True
    trainer._loss_shifts_labels = True


class SFTHooks(SFTTrainer):
    """Private `SFTTrainer` methods, turned into calls of our own."""

    prepare_rows: Callable[..., Data]

    def _prepare_dataset(
        self,
        dataset: Data,
        processing_class: Processor,
        args: SFTConfig,
        packing: bool,
        formatting_func: Callable[[Call], str] | None,
        dataset_name: str,
    ) -> Data:
        given = dataset, processing_class, args, packing, formatting_func, dataset_name
        return self.prepare_rows(super()._prepare_dataset, *given, self.chat_template)
