"""In both trainers, a crash, a signal, a NaN or W&B costs no work, and a resumed run equals an unbroken one."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.data import DataLoader
from transformers import TrainerState, TrainingArguments
from transformers.trainer_utils import TrainOutput, has_length

from trl_coverage.compat.arguments import already_applied, hiding_loading_secrets
from trl_coverage.compat.trainer_hooks import save_checkpoint_now
from trl_coverage.compat.types import Call, Trial
from trl_coverage.core.keys import own_fields
from trl_coverage.core.modes import keep_four_bits_trainable
from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.prompt_format import PromptFormat
from trl_coverage.core.ranks import held_by_first_rank, on_first_rank
from trl_coverage.core.secrets import public_settings
from trl_coverage.core.signals import deferring_signals
from trl_coverage.core.start_model import StartModel
from trl_coverage.data.types import Row
from trl_coverage.errors import Interrupted, TrainingError, refuse
from trl_coverage.training.callbacks.stored_state import state_of, store
from trl_coverage.training.callbacks.trackers import missing_trackers, shield_from_wandb, store_wandb_place
from trl_coverage.training.callbacks.trained_format import format_of_rows

from .checkpoints import (
    latest_complete,
    own_checkpoints,
    remove_checkpoints,
    remove_half_written,
    resume_problems,
    rotate,
)
from .finiteness import FinitenessGuard
from .own_files import OwnFiles
from .resuming import Inputs, Resuming, position_problems
from .saved_model import complete_saved_model


class Safeguards(OwnFiles):
    run_inputs = Inputs()
    started_from: StartModel | None = None
    _rows_format: PromptFormat | None = None
    _resuming: Resuming | None = None
    _resumed_state: TrainerState | None = None
    _latest: tuple[int, Path] | None = None  # the step and folder of a checkpoint that can resume

    def __init__(self, *more: object, args: TrainingArguments, **kwargs: object) -> None:
        refuse(missing_trackers(args.report_to))
        with already_applied(args, "enable_jit_checkpoint"):  # it would swallow SIGTERM, and end as if finished
            super().__init__(*more, args=args, **kwargs)
        keep_four_bits_trainable(self.model.modules())
        shield_from_wandb(self)

    def train(
        self,
        resume_from_checkpoint: str | Path | bool | None = None,
        trial: Trial = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> TrainOutput:
        """As in `Trainer`. `resume_from_checkpoint=True` takes the latest complete checkpoint, if there is one.

        SIGTERM and Ctrl-C save a checkpoint, and raise `Interrupted`.
        """
        with ExitStack() as stack:
            if self.args.save_strategy != "no" and trial is None:  # each trial has a folder of its own
                stack.enter_context(held_by_first_rank(self._output.locked()))
            checkpoint = self._checkpoint_to_resume(resume_from_checkpoint)
            self._guard = FinitenessGuard(self)
            self._rows_format = format_of_rows(self)
            shield_from_wandb(self)
            self.tidy_after_pushing()
            stack.enter_context(hiding_loading_secrets(self.args))
            self._signal = stack.enter_context(deferring_signals())
            output = super().train(str(checkpoint) if checkpoint else None, trial, ignore_keys_for_eval)
            store_wandb_place(self)
            self._guard.check_weights()
            if not self.args.load_best_model_at_end:  # or the weights are no longer the last step's
                self.between_steps(trial)
            self.tidy_after_pushing()
        return output

    def _checkpoint_to_resume(self, asked: str | Path | bool | None) -> Path | None:
        folder = self._output.path
        checkpoint = latest_complete(folder) if asked is True else Path(asked) if asked else None
        if asked is True:
            start = checkpoint or f"the beginning, since {folder} has no complete checkpoint"
            self.accelerator.print(f"Training from {start}.", flush=True)
        if self.args.should_save:
            self._resuming = self._resuming or Resuming(self, self.run_inputs)
            self._resuming.forget_data()
        self._resumed_state = self._latest = None
        if checkpoint:
            refuse(resume_problems(checkpoint, getattr(self.args, "sync_ref_model", False)))
            state = self._resumed_state = state_of(checkpoint)
            on_first_rank(lambda: refuse(self._resuming.problems(state) if self._resuming else ()))
            self._latest = state.global_step, checkpoint
            self.before_resuming(checkpoint, state)
        if asked:
            self.accelerator.wait_for_everyone()
            if self.args.should_save:
                remove_half_written(self._output, self._latest[0] if self._latest else 0)
        return checkpoint

    def before_resuming(self, checkpoint: Path, state: TrainerState) -> None:
        """For a trainer that takes something over from the run."""

    def set_initial_training_values(
        self, args: TrainingArguments, dataloader: DataLoader[Row]
    ) -> tuple[int, int, int, int, int, int | None, int]:
        values = super().set_initial_training_values(args, dataloader)
        if self._resumed_state:
            batches = len(dataloader) if has_length(dataloader) else None
            refuse(position_problems(self._resumed_state, batches, args.gradient_accumulation_steps, values[-1]))
        return values

    def training_step(self, model: Module, inputs: Call, num_items_in_batch: Tensor | int | None = None) -> Tensor:
        loss = super().training_step(model, inputs, num_items_in_batch)
        if self.is_in_train:
            self._guard.see_loss(loss)
        return loss

    def after_saving(self, folder: Path) -> None:
        complete_saved_model(self, folder, self._rows_format, self.started_from)

    def before_optimizer_step(self, gradient_norm: Tensor | float | None) -> None:
        self._guard.check_step(gradient_norm)

    def between_steps(self, trial: Trial) -> None:
        """If any rank has had a signal, all save and stop."""
        number = int(self.accelerator.gather(torch.tensor([self._signal.number], device=self.args.device)).max())
        if not number:
            return
        if self._latest is None or self._latest[0] != self.state.global_step:
            with held_by_first_rank(self._output.locked()) if trial is None else nullcontext():
                save_checkpoint_now(self, trial)
        assert self._latest is not None
        stop = Interrupted(number, self._latest[1], resumable=not getattr(self.args, "sync_ref_model", False))
        self.accelerator.print(f"\n{stop}", file=sys.stderr, flush=True)
        self.accelerator.wait_for_everyone()  # a launcher kills the others once one has ended
        raise stop

    @contextmanager
    def saving_checkpoint(self, folder: Path) -> Iterator[None]:
        FinitenessGuard(self).check_weights()
        settings = public_settings({name: getattr(self.args, name) for name in own_fields(type(self.args))})
        store(self.state, "settings", json.loads(json.dumps(settings, default=_name_of)))
        store_wandb_place(self)
        output, limit = OutputFolder(folder.parent, "training"), self.args.save_total_limit or 0
        with writing(folder):
            with ExitStack() as stack:
                if self._resuming:
                    self._resuming.record(self.state)
                    remove_checkpoints(output, [folder])
                    stack.enter_context(output.filling(folder.name))
                self.accelerator.wait_for_everyone()
                yield
            if self.args.should_save and limit > 0:
                rotate(output, limit, folder, self.state.best_model_checkpoint)
        if not self.args.save_only_model:
            self._latest = self.state.global_step, folder

    def keep_only_best_checkpoint(self, folder: Path) -> None:
        output, best = OutputFolder(folder, "training"), self.state.best_model_checkpoint
        if best and self.args.save_total_limit == 1:
            self.accelerator.wait_for_everyone()
            self._latest = None
            if self.args.should_save:
                remove_checkpoints(output, [path for path in own_checkpoints(output) if path.name != Path(best).name])


def _name_of(value: object) -> str:
    """Not its `repr`, which for a verifier that calls a service may hold a key."""
    return getattr(value, "__qualname__", type(value).__qualname__)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """torch, safetensors and tokenizers each report a full disk in their own way, the last as a bare `Exception`."""
    try:
        yield
    except Exception as error:
        raise TrainingError(
            f"{folder} could not be written ({error}). If the disk is full, make room. Earlier checkpoints are intact, "
            "and `resume_from_checkpoint` carries on from the latest."
        ) from error
