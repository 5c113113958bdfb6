"""Cal-DPO as the loss of a stock config that names none of its own."""

import copy

from transformers import TrainerState, TrainingArguments
from trl import DPOConfig

from trl_coverage.training.callbacks.stored_state import restore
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


def trained_plain_dpo(state: TrainerState) -> bool:
    """A run that records no loss is TRL's own, or from the release in which a stock config kept TRL's default."""
    return (restore(state, "settings") | restore(state, "loss")).get("loss_type", STOCK_DEFAULT) == STOCK_DEFAULT
