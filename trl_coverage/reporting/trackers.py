"""Logging from a callback without disturbing the trainer's own logs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import wandb
from transformers import Trainer, TrainerState
from transformers.integrations import WandbCallback

from ..compat.trainer_hooks import stock_arguments
from .wandb_runs import despite_wandb


def log_scalars(trainer: Trainer, values: dict[str, float]) -> None:
    """Send `values` to every tracker and to `trainer_state.json`."""
    # TRL's own `log` would flush its running metrics, and any `log` cancels the step's pending one.
    pending = trainer.control.should_log
    Trainer.log(trainer, dict(values))
    trainer.control.should_log = pending


def is_run_summary(logs: dict[str, float]) -> bool:
    """However a run ends, this entry comes last, and before the best checkpoint replaces the weights."""
    return "train_runtime" in logs


@contextmanager
def before_the_summary(state: TrainerState) -> Iterator[None]:
    """What is logged within this block leaves the summary last in the history, where callers look for it."""
    summary = state.log_history.pop()
    try:
        yield
    finally:
        state.log_history.append(summary)


def shield_from_wandb(trainer: Any) -> None:
    """Let nothing that transformers' W&B callback raises end the run."""
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, WandbCallback):
            for event in {name for name in vars(WandbCallback) if name.startswith("on_")} - set(vars(callback)):
                handle = _with_stock_arguments(callback.on_train_end) if event == "on_train_end" else None
                setattr(callback, event, despite_wandb()(handle or getattr(callback, event)))


def _with_stock_arguments(handle: Callable[..., Any]) -> Callable[..., Any]:
    """With `WANDB_LOG_MODEL`, the arguments are pickled into the model's artifact."""
    return lambda args, *others, **named: handle(stock_arguments(args), *others, **named)


def wandb_run(trainer: Trainer) -> wandb.Run | None:
    """The W&B run that this trainer reports to, on the one rank that writes to it."""
    reports = any(isinstance(callback, WandbCallback) for callback in trainer.callback_handler.callbacks)
    return wandb.run if reports and trainer.is_world_process_zero() else None


def log_media(trainer: Trainer, make: Callable[[], dict[str, Any]]) -> None:
    if run := wandb_run(trainer):
        with despite_wandb():
            # transformers logs without `step=`, and W&B drops points when the two styles mix.
            run.log({**make(), "train/global_step": trainer.state.global_step})
