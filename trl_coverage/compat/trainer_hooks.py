"""Private methods of transformers' `Trainer`, turned into calls of our own or mended for resuming."""

import glob
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from transformers.trainer_pt_utils import LengthGroupedSampler

from trl_coverage.core.keys import is_ours, own_fields
from trl_coverage.core.secrets import public_settings

from .swapping import swapped

_trainer_module = import_module("transformers.trainer")


def public_arguments(args: Any) -> Any:
    """A copy without tokens and passwords."""
    public = object.__new__(type(args))
    vars(public).update(public_settings(vars(args)))
    return public


def stock_arguments(args: Any) -> Any:
    """What may be pickled: the same arguments in TRL's own class, without ours and without secrets."""
    if not any(map(is_ours, type(args).__mro__)):
        return public_arguments(args)
    kind: Any = next(each for each in type(args).__mro__ if each.__module__.startswith("trl."))
    stock, ours = object.__new__(kind), set(own_fields(type(args))) - {each.name for each in fields(kind)}
    vars(stock).update({name: value for name, value in vars(args).items() if name not in ours})
    return public_arguments(stock)


def save_checkpoint_now(trainer: Any, trial: Any) -> None:
    """One that can resume, whatever the arguments say of saving."""
    with swapped(trainer.args, save_only_model=False):
        trainer._save_checkpoint(trainer.model_wrapped, trial)
    trainer.control = trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
    trainer._finish_current_push()


def changing_uploads(change: Callable[[], dict[str, Any]]) -> AbstractContextManager[None]:
    """Within this block the trainer's uploads to the Hub get these keywords."""
    api = _trainer_module.hf_api()
    changed = SimpleNamespace(upload_folder=lambda **given: api.upload_folder(**given | change()))
    changed.create_repo = lambda *args, **kwargs: api.create_repo(*args, **kwargs)
    return swapped(_trainer_module, hf_api=lambda: changed)


def uploading_only(names: Callable[[], Iterable[str]]) -> AbstractContextManager[None]:
    tensorboard = "runs/*/events.out.tfevents.*"
    return changing_uploads(lambda: {"allow_patterns": [*map(glob.escape, names()), tensorboard]})


class TrainerHooks:
    """Private `Trainer` methods, turned into calls of our own or mended for resuming."""

    args: Any
    accelerator: Any
    control: Any
    state: Any
    is_in_train: bool
    train_sampler: Any = None
    _stock_sampler: Any = None
    after_saving: Callable[[Path], None]
    before_optimizer_step: Callable[[Any], None]
    between_steps: Callable[[Any], None]
    saving_checkpoint: Callable[[Path], AbstractContextManager[None]]
    keep_only_best_checkpoint: Callable[[Path], None]
    folder_for_pushing: Callable[[Path], Path]

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        stock: Any = super()
        self._stock_sampler = stock._get_train_sampler(train_dataset)
        return self._stock_sampler

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed where it had ended, transformers would train a step more.
        if self.control.should_training_stop or self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
            return
        sampler = self._stock_sampler if self.train_sampler is None else self.train_sampler
        if hasattr(sampler, "set_epoch"):  # resumed on several ranks, it is wrapped too deeply to be told
            sampler.set_epoch(kwargs["epoch"])
        if isinstance(sampler, LengthGroupedSampler):  # it would draw on the global state, which a resumed run lacks
            seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
            sampler.generator = torch.Generator().manual_seed(seed + kwargs["epoch"])
        stock: Any = super()
        stock._run_epoch(*args, **kwargs)
        self.between_steps(kwargs["trial"])

    def _maybe_log_save_evaluate(
        self,
        tr_loss: Any,
        grad_norm: Any,
        model: Any,
        trial: Any,
        epoch: float,
        ignore_keys_for_eval: Any,
        start_time: float,
        learning_rate: float | None = None,
    ) -> None:
        stock: Any = super()
        stock._maybe_log_save_evaluate(
            tr_loss, grad_norm, model, trial, epoch, ignore_keys_for_eval, start_time, learning_rate
        )
        if (self.state.epoch or 0) % 1 and not self.control.should_training_stop:  # else the epoch's end comes first
            self.between_steps(trial)

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        stock: Any = super()
        norm = stock._get_grad_norm(model, grad_norm)
        self.before_optimizer_step(norm)
        return norm

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        stock: Any = super()
        folder = Path(stock._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
        # transformers would rotate out any folder named `checkpoint-*`, with all that is in it.
        with self.saving_checkpoint(folder), swapped(_trainer_module, rotate_checkpoints=lambda **_: None):
            stock._save_checkpoint(model, trial)

    def _finalize_training(self, trial: Any, num_train_samples: int, start_time: float) -> Any:
        stock: Any = super()
        with swapped(_trainer_module, sort_checkpoints=lambda **_: []):  # it would delete them in the same way
            output = stock._finalize_training(trial, num_train_samples, start_time)
        self.keep_only_best_checkpoint(Path(stock._get_output_dir(trial)))
        return output

    def _save_rng_state(self, output_dir: str) -> None:
        stock: Any = super()
        stock._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the state file comes next, and marks every rank's files as whole

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        stock: Any = super()
        with swapped(self, args=stock_arguments(self.args)):  # they are pickled
            stock._save(output_dir, state_dict)
        if self.args.should_save:
            self.after_saving(Path(output_dir or self.args.output_dir))

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        # transformers would copy the model into `output_dir`, and upload all that lies there.
        stock: Any = super()
        public, token = stock_arguments(self.args), self.args.hub_token
        public.output_dir = str(self.folder_for_pushing(Path(checkpoint_folder)))
        with swapped(self, args=public), changing_uploads(lambda: {"token": token}):
            stock._push_from_checkpoint(checkpoint_folder)
