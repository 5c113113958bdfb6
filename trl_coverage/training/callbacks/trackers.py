"""Logging from a callback without disturbing the trainer's own logs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from transformers import Trainer, TrainerState
from transformers.integrations import WandbCallback, integration_utils

from trl_coverage.compat.wandb_callback import shield
from trl_coverage.report.types import Media
from trl_coverage.report.wandb_place import STATE_NAME, WandbPlace
from trl_coverage.report.wandb_runs import despite_wandb, log_redacted

from .stored_state import store

if TYPE_CHECKING:
    import wandb

_CHECKED_AS = {"azure_ml": "azureml", "comet_ml": "comet", "flyte": "flytekit"}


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


def shield_from_wandb(trainer: Trainer) -> None:
    """Let nothing that transformers' W&B callback raises end the run, and show it no secret."""
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, WandbCallback):
            shield(callback, despite_wandb())


def missing_trackers(report_to: str | list[str] | None) -> Iterator[str]:
    for name in [report_to] if isinstance(report_to, str) else report_to or ():
        is_available = getattr(integration_utils, f"is_{_CHECKED_AS.get(name, name)}_available", None)
        if is_available and not is_available():
            yield f"`report_to: {name}` needs that tracker's package. Install it, or remove it from `report_to`."


def wandb_run(trainer: Trainer) -> "wandb.Run | None":
    """The W&B run that this trainer reports to, on the one rank that writes to it."""
    reports = any(isinstance(callback, WandbCallback) for callback in trainer.callback_handler.callbacks)
    if not (reports and trainer.is_world_process_zero()):
        return None
    import wandb

    return wandb.run


def store_wandb_place(trainer: Trainer) -> None:
    if run := wandb_run(trainer):
        with despite_wandb():
            store(trainer.state, STATE_NAME, WandbPlace(run.project, run.group or None, run.entity or None)._asdict())


def log_media(trainer: Trainer, make: Callable[[], Mapping[str, Media]]) -> None:
    if run := wandb_run(trainer):
        with despite_wandb():
            # transformers logs without `step=`, and W&B drops points when the two styles mix.
            log_redacted(run, {**make(), "train/global_step": trainer.state.global_step})
