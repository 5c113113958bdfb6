"""A callback that needs its trainer, whether it is given that or finds itself in its `callbacks`."""

from typing import cast

import transformers
from transformers import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from trl_coverage.compat.stock_trainer import trainer_calling
from trl_coverage.compat.trainers import Trainer
from trl_coverage.errors import SetupError

from .trackers import shield_from_wandb, store_wandb_place


class AttachedCallback(TrainerCallback):
    trainer: Trainer

    def __init__(self, trainer: transformers.Trainer | None) -> None:
        if trainer is None:
            return
        if not isinstance(trainer, transformers.Trainer):
            raise SetupError(
                f"The first argument of `{type(self).__name__}` is the trainer; got {type(trainer).__name__}. "
                "In `callbacks=[...]`, leave it out and give the other arguments by name."
            )
        self.attach(cast(Trainer, trainer))

    def attach(self, trainer: Trainer) -> None:
        """Once for each trainer, which must be fully built."""
        if trainer is not getattr(self, "trainer", None):
            shield_from_wandb(trainer)
            self.fit_to(trainer)
            self.trainer = trainer

    def fit_to(self, trainer: Trainer) -> None:
        """Check and prepare all that depends on the trainer."""
        raise NotImplementedError

    def attach_to_caller(self) -> None:
        if trainer := trainer_calling(self):
            self.attach(trainer)

    def on_init_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        # TRL has yet to finish the trainer, but W&B's callback will begin before this one.
        if trainer := trainer_calling(self):
            shield_from_wandb(trainer)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self.attach_to_caller()
        store_wandb_place(self.trainer)
        # Early stopping reads the metrics in its own `on_evaluate`, which must come after ours.
        handler = self.trainer.callback_handler
        handler.callbacks = sorted(handler.callbacks, key=lambda each: isinstance(each, EarlyStoppingCallback))
