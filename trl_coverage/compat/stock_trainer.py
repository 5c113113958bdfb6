"""A stock trainer's signature, methods and model card."""

import inspect
import traceback
from collections.abc import Callable
from pathlib import Path

from transformers import TrainerCallback

from .arguments import writing_to
from .swapping import swapped
from .trainers import Trainer
from .types import Call


def by_name(stock_trainer: type, positional: tuple[object, ...]) -> Call:
    """The positional arguments that follow `args` in a stock trainer's signature, as keywords."""
    names = list(inspect.signature(stock_trainer).parameters)
    return dict(zip(names[names.index("args") + 1 :][: len(positional)], positional, strict=True))


def trainer_calling(callback: TrainerCallback) -> Trainer | None:
    """During one of its events. transformers hands a callback the trainer's parts, but never the trainer."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        caller = frame.f_locals.get("self")
        if isinstance(caller, Trainer) and callback in caller.callback_handler.callbacks:
            return caller
    return None


def wrap_method(trainer: Trainer, name: str, around: Callable[[Callable], Callable]) -> None:
    """For good, and on this trainer alone: its class is the user's, so there is nothing to override."""
    setattr(trainer, name, around(getattr(trainer, name)))


def save_with_card(trainer: Trainer, folder: Path, name: str, dataset_name: str | None) -> None:
    """The model, its card and the trainer's state, with nothing pushed."""
    # Without a name on the Hub, the card's example loads "None".
    with writing_to(trainer.args, folder), swapped(trainer, hub_model_id=trainer.hub_model_id or name):
        trainer.create_model_card(model_name=name, dataset_name=dataset_name)
        trainer.save_state()
    with swapped(trainer.args, push_to_hub=False):
        trainer.save_model(str(folder))


def credit_method(trainer: Trainer, name: str, tag: str, paper: dict[str, str]) -> None:
    """Make the model card name this method and cite its paper."""
    trainer._name, trainer._paper = name, paper
    trainer._tag_names = [*trainer._tag_names, "trl-coverage", tag]
    trainer.model.add_model_tags(trainer._tag_names)


def withdraw_credit(trainer: Trainer) -> None:
    """Undo `credit_method`."""
    ours = set(trainer._tag_names) - set(type(trainer)._tag_names)
    del trainer._name, trainer._paper, trainer._tag_names
    trainer.model.model_tags[:] = [tag for tag in trainer.model.model_tags if tag not in ours]
