"""Private methods of transformers' `Trainer`, turned into calls of our own or mended for resuming."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any

from .._trl import swapped
from ..fields import is_ours, own_fields


def stock_arguments(args: Any) -> Any:
    """The same arguments in TRL's own class, without ours."""
    if not any(map(is_ours, type(args).__mro__)):
        return args
    kind: Any = next(each for each in type(args).__mro__ if each.__module__.startswith("trl."))
    stock, ours = object.__new__(kind), set(own_fields(type(args))) - {each.name for each in fields(kind)}
    vars(stock).update({name: value for name, value in vars(args).items() if name not in ours})
    return stock


class TrainerHooks:
    """Private `Trainer` methods, turned into calls of our own or mended for resuming."""

    args: Any
    accelerator: Any
    control: Any
    state: Any
    is_in_train: bool
    train_sampler: Any = None
    after_saving: Callable[[Path], None]
    before_optimizer_step: Callable[[Any], None]
    saving_checkpoint: Callable[[Path], AbstractContextManager[None]]

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed where it had ended, transformers would train a step more.
        if self.control.should_training_stop or self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
            return
        if self.train_sampler is not None:  # resumed on several ranks, it is wrapped too deeply to be told
            self.train_sampler.set_epoch(kwargs["epoch"])
        stock: Any = super()
        stock._run_epoch(*args, **kwargs)

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        stock: Any = super()
        norm = stock._get_grad_norm(model, grad_norm)
        self.before_optimizer_step(norm)
        return norm

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        stock: Any = super()
        with self.saving_checkpoint(Path(stock._get_output_dir(trial), f"checkpoint-{self.state.global_step}")):
            stock._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        stock: Any = super()
        stock._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the state file comes next, and marks every rank's files as whole

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        stock: Any = super()
        with swapped(self, args=stock_arguments(self.args)):  # they are pickled
            stock._save(output_dir, state_dict)
        self.after_saving(Path(output_dir or self.args.output_dir))

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        stock: Any = super()
        with swapped(self, args=stock_arguments(self.args)):
            stock._push_from_checkpoint(checkpoint_folder)
