"""Cal-DPO as the loss of a stock config that names none of its own."""

import copy
from pathlib import Path

from transformers import TrainingArguments
from transformers.trainer_utils import TrainOutput
from trl import DPOConfig

from trl_coverage.compat.stock_trainer import withdraw_credit
from trl_coverage.compat.trainers import DPOTrainer
from trl_coverage.compat.types import Trial
from trl_coverage.training.callbacks.stored_state import restore, state_of
from trl_coverage.training.common.arguments import as_config

from .config import CalDPOConfig

STOCK_DEFAULT = ["sigmoid"]


def leaves_the_loss_open(args: TrainingArguments) -> bool:
    return not isinstance(args, CalDPOConfig) and getattr(args, "loss_type", STOCK_DEFAULT) == STOCK_DEFAULT


def with_default_loss(args: TrainingArguments) -> DPOConfig:
    if not isinstance(args, DPOConfig):
        return as_config(args, CalDPOConfig)
    if leaves_the_loss_open(args):
        args = copy.copy(args)  # the user may give the same config to another trainer
        args.loss_type = ["cal_dpo"]
    return args


class DefaultLoss(DPOTrainer):
    """Where the config leaves the loss open, a run that began as plain DPO resumes as that."""

    chose_its_loss: bool

    def train(
        self,
        resume_from_checkpoint: str | bool | None = None,
        trial: Trial = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> TrainOutput:
        if self.chose_its_loss and isinstance(resume_from_checkpoint, str) and _is_plain_dpo(resume_from_checkpoint):
            self.args.loss_type = self.loss_types = list(STOCK_DEFAULT)
            self.chose_its_loss = False
            withdraw_credit(self)
            self.accelerator.print(f"{resume_from_checkpoint} was trained with plain DPO, and goes on with it.")
        return super().train(resume_from_checkpoint, trial, ignore_keys_for_eval)


def _is_plain_dpo(checkpoint: str) -> bool:
    """One that records no loss is TRL's own, or from the release in which a stock config kept TRL's default."""
    state = state_of(Path(checkpoint))
    return (restore(state, "settings") | restore(state, "loss")).get("loss_type", STOCK_DEFAULT) == STOCK_DEFAULT
