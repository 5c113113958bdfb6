"""Cal-DPO as the loss of a stock config that names none of its own."""

import copy
from dataclasses import fields
from pathlib import Path

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import TrainOutput
from trl import DPOConfig, DPOTrainer

from trl_coverage.compat.stock_trainer import withdraw_credit
from trl_coverage.core.run_files import STATE_FILE
from trl_coverage.training.callbacks.stored_state import restore, store

from .config import CalDPOConfig

STOCK_DEFAULT = ["sigmoid"]


def leaves_the_loss_open(args: TrainingArguments) -> bool:
    return not isinstance(args, CalDPOConfig) and getattr(args, "loss_type", STOCK_DEFAULT) == STOCK_DEFAULT


def with_cal_dpo(args: TrainingArguments) -> DPOConfig:
    """A copy, since the user may give the same config to another trainer."""
    if not isinstance(args, DPOConfig):
        return CalDPOConfig(**{each.name: getattr(args, each.name) for each in fields(TrainingArguments) if each.init})
    args = copy.copy(args)
    args.loss_type = ["cal_dpo"]
    return args


class RecordLoss(TrainerCallback):
    def on_train_begin(self, args: DPOConfig, state: TrainerState, control: TrainerControl, **_: object) -> None:
        store(state, "loss", {"loss_type": list(args.loss_type)})


class DefaultLoss(DPOTrainer):
    """Where the config leaves the loss open, a run that began as plain DPO resumes as that."""

    chose_its_loss: bool

    def train(
        self,
        resume_from_checkpoint: str | None = None,
        trial: object = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> TrainOutput:
        if self.chose_its_loss and resume_from_checkpoint and _trained_plain_dpo(Path(resume_from_checkpoint)):
            self.args.loss_type = self.loss_types = list(STOCK_DEFAULT)
            self.chose_its_loss = False
            withdraw_credit(self)
            self.accelerator.print(f"{resume_from_checkpoint} was trained with plain DPO, and goes on with it.")
        return super().train(resume_from_checkpoint, trial, ignore_keys_for_eval)


def _trained_plain_dpo(checkpoint: Path) -> bool:
    """One that records no loss is TRL's own, or from the release in which a stock config kept TRL's default."""
    state = TrainerState.load_from_json(checkpoint / STATE_FILE)
    return (restore(state, "settings") | restore(state, "loss")).get("loss_type", STOCK_DEFAULT) == STOCK_DEFAULT
