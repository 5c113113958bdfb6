"""Telling the user, in the log and in W&B, that a run is going wrong."""

import logging

from transformers import TrainerControl

from trl_coverage.compat.trainers import Trainer
from trl_coverage.report.wandb_runs import despite_wandb

from .trackers import wandb_run

logger = logging.getLogger(__name__)

LONGEST_TITLE = 64  # of a W&B alert


def raise_alert(trainer: Trainer, control: TrainerControl, title: str, message: str, stop: bool) -> None:
    if stop:
        message += " Stopping the run."
        control.should_training_stop = True
        control.should_save = control.should_save or trainer.args.save_strategy == "steps"
    if trainer.is_world_process_zero():
        logger.warning(message)
    if run := wandb_run(trainer):
        with despite_wandb():
            run.alert(title=title[:LONGEST_TITLE], text=message, level="WARN")
