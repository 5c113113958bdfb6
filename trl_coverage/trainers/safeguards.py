"""What both trainers do so that a crash, a NaN or W&B costs no work, and a resumed run equals an unbroken one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from ..callbacks.stored_state import store
from ..compat.trainer_hooks import TrainerHooks
from ..errors import TrainingError, refuse
from ..fields import own_fields
from ..reporting.trackers import shield_from_wandb
from .checkpoints import STATE_FILE, latest_complete, remove_half_written, resume_problems, step_of
from .finiteness import FinitenessGuard
from .saved_model import complete_saved_model


class Safeguards(TrainerHooks):
    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, ignore_keys_for_eval: Any = None) -> Any:
        """As in `Trainer`. `resume_from_checkpoint=True` takes the latest complete checkpoint, if there is one."""
        folder, checkpoint = Path(self.args.output_dir), resume_from_checkpoint or None
        if checkpoint is True:
            checkpoint = latest_complete(folder)
            start = checkpoint or f"the beginning, since {folder} has no complete checkpoint"
            self.accelerator.print(f"Training from {start}.", flush=True)
        if checkpoint:
            refuse(resume_problems(Path(checkpoint), getattr(self.args, "sync_ref_model", False)))
        if resume_from_checkpoint:
            self.accelerator.wait_for_everyone()
            if self.args.should_save:
                remove_half_written(folder, (checkpoint and step_of(Path(checkpoint))) or 0)
        self._guard = FinitenessGuard(self)
        shield_from_wandb(self)
        stock: Any = super()
        output = stock.train(checkpoint and str(checkpoint), trial, ignore_keys_for_eval)
        self._guard.check_weights()
        return output

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        stock: Any = super()
        loss = stock.training_step(*args, **kwargs)
        if self.is_in_train:
            self._guard.see_loss(loss)
        return loss

    def after_saving(self, folder: Path) -> None:
        complete_saved_model(self, folder)

    def before_optimizer_step(self, gradient_norm: Any) -> None:
        self._guard.check_step(gradient_norm)

    @contextmanager
    def saving_checkpoint(self, folder: Path) -> Iterator[None]:
        FinitenessGuard(self).check_weights()
        settings = {name: getattr(self.args, name) for name in own_fields(type(self.args))}
        store(self.state, "settings", json.loads(json.dumps(settings, default=repr)))
        with writing(folder):
            if self.args.should_save:
                (folder / STATE_FILE).unlink(missing_ok=True)  # an earlier run's would vouch for a half-written folder
            yield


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
