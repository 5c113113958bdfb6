"""The private names of TRL's `SFTTrainer` that we use."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from torch.utils.data import Sampler
from trl import SFTConfig, SFTTrainer

from trl_coverage.core.models import Processor

from .swapping import swapped
from .types import Row, Rows


def as_plain_nll(args: SFTConfig) -> AbstractContextManager[None]:
    """Within this block `SFTTrainer` neither refuses our `loss_type` nor applies weights of its own."""
    return swapped(args, loss_type="nll") if hasattr(args, "loss_type") else nullcontext()


def count_tokens_per_step(trainer: SFTTrainer) -> None:
    """Have the loss divided by the predicted tokens of the whole optimizer step, whatever the architecture.

    transformers guesses both flags from the model's own loss, which the logits-free head never uses.
    """
    trainer.model_accepts_loss_kwargs = True
    trainer._loss_shifts_labels = True


class SFTHooks(SFTTrainer):
    """Private `SFTTrainer` methods, turned into calls of our own."""

    prepare_rows: Callable[..., Rows]
    train_sampler: Sampler[int] | None

    def _get_train_sampler(self, train_dataset: Rows | None = None) -> Sampler[int] | None:
        return super()._get_train_sampler(train_dataset) if self.train_sampler is None else self.train_sampler

    def _prepare_dataset(
        self,
        dataset: Rows,
        processing_class: Processor,
        args: SFTConfig,
        packing: bool,
        formatting_func: Callable[[Row], str] | None,
        dataset_name: str,
    ) -> Rows:
        return self.prepare_rows(
            super()._prepare_dataset, dataset, processing_class, args, packing, formatting_func, dataset_name
        )
