"""Private methods of transformers' `Trainer`, turned into calls of our own or mended for resuming."""

import glob
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.data import Sampler
from transformers import TrainingArguments
from transformers.trainer_pt_utils import LengthGroupedSampler
from transformers.trainer_utils import TrainOutput

from .arguments import stock_arguments
from .swapping import swapped
from .trainers import Trainer
from .types import Call, Data, Trial

_trainer_module = import_module("transformers.trainer")


def data_seed(args: TrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def save_checkpoint_now(trainer: Trainer, trial: Trial) -> None:
    """One that can resume, whatever the arguments say of saving."""
    with swapped(trainer.args, save_only_model=False):
        trainer._save_checkpoint(trainer.model_wrapped, trial)
    trainer.control = trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
    trainer._finish_current_push()


def changing_uploads(change: Callable[[], Call]) -> AbstractContextManager[None]:
    """Within this block the trainer's uploads to the Hub get these keywords."""
    api = _trainer_module.hf_api()
    changed = SimpleNamespace(upload_folder=lambda **given: api.upload_folder(**given | change()))
    changed.create_repo = lambda *args, **kwargs: api.create_repo(*args, **kwargs)
    return swapped(_trainer_module, hf_api=lambda: changed)


def uploading_only(names: Callable[[], Iterable[str]]) -> AbstractContextManager[None]:
    tensorboard = "runs/*/events.out.tfevents.*"
    return changing_uploads(lambda: {"allow_patterns": [*map(glob.escape, names()), tensorboard]})


class TrainerHooks(Trainer):
    """Private `Trainer` methods, turned into calls of our own or mended for resuming."""

    train_sampler: Sampler[int] | None = None  # in place of the stock one
    _sampler_in_use: Sampler[int] | None = None
    after_saving: Callable[[Path], None]
    before_optimizer_step: Callable[[Tensor | float | None], None]
    between_steps: Callable[[Trial], None]
    saving_checkpoint: Callable[[Path], AbstractContextManager[None]]
    keep_only_best_checkpoint: Callable[[Path], None]
    folder_for_pushing: Callable[[Path], Path]

    def _get_train_sampler(self, train_dataset: Data | None = None) -> Sampler[int] | None:
        own = self.train_sampler
        self._sampler_in_use = super()._get_train_sampler(train_dataset) if own is None else own
        return self._sampler_in_use

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed where it had ended, transformers would train a step more.
        if self.control.should_training_stop or self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
            return
        sampler = self._sampler_in_use
        if set_epoch := getattr(sampler, "set_epoch", None):  # resumed on several ranks, it is wrapped too deeply
            set_epoch(kwargs["epoch"])
        if isinstance(sampler, LengthGroupedSampler):  # it would draw on the global state, which a resumed run lacks
            sampler.generator = torch.Generator().manual_seed(data_seed(self.args) + kwargs["epoch"])
        super()._run_epoch(*args, **kwargs)
        self.between_steps(kwargs["trial"])

    def _maybe_log_save_evaluate(
        self,
        tr_loss: Tensor,
        grad_norm: Tensor | float | None,
        model: Module,
        trial: Trial,
        epoch: float,
        ignore_keys_for_eval: list[str] | None,
        start_time: float,
        learning_rate: float | None = None,
    ) -> None:
        super()._maybe_log_save_evaluate(
            tr_loss, grad_norm, model, trial, epoch, ignore_keys_for_eval, start_time, learning_rate
        )
        if (self.state.epoch or 0) % 1 and not self.control.should_training_stop:  # else the epoch's end comes first
            self.between_steps(trial)

    def _get_grad_norm(self, model: Module, grad_norm: Tensor | float | None = None) -> Tensor | float | None:
        norm = super()._get_grad_norm(model, grad_norm)
        self.before_optimizer_step(norm)
        return norm

    def _save_checkpoint(self, model: Module, trial: Trial) -> None:
        folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
        # transformers would rotate out any folder named `checkpoint-*`, with all that is in it.
        with self.saving_checkpoint(folder), swapped(_trainer_module, rotate_checkpoints=lambda **_: None):
            super()._save_checkpoint(model, trial)

    def _finalize_training(self, trial: Trial, num_train_samples: int, start_time: float) -> TrainOutput:
        with swapped(_trainer_module, sort_checkpoints=lambda **_: []):  # it would delete them in the same way
            output = super()._finalize_training(trial, num_train_samples, start_time)
        self.keep_only_best_checkpoint(Path(self._get_output_dir(trial)))
        return output

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the state file comes next, and marks every rank's files as whole

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        with swapped(self, args=stock_arguments(self.args)):  # they are pickled
            super()._save(output_dir, state_dict)
        if self.args.should_save:
            self.after_saving(Path(str(output_dir or self.args.output_dir)))

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        # transformers would copy the model into `output_dir`, and upload all that lies there.
        public, token = stock_arguments(self.args), self.args.hub_token
        public.output_dir = str(self.folder_for_pushing(Path(checkpoint_folder)))
        with swapped(self, args=public), changing_uploads(lambda: {"token": token}):
            super()._push_from_checkpoint(checkpoint_folder)
