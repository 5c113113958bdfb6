"""A stock trainer's signature and model card."""

import inspect
from collections.abc import Mapping

from transformers import Trainer

from .types import Call


def by_name(stock_trainer: type, positional: tuple[object, ...]) -> Call:
    """The positional arguments that follow `args` in a stock trainer's signature, as keywords."""
    names = list(inspect.signature(stock_trainer).parameters)
    return dict(zip(names[names.index("args") + 1 :][: len(positional)], positional, strict=True))


def credit_method(trainer: Trainer, name: str, tag: str, paper: Mapping[str, str]) -> None:
    """Make the model card name this method and cite its paper."""
    trainer._name, trainer._paper = name, paper
    trainer._tag_names = [*trainer._tag_names, "trl-coverage", tag]
    trainer.model.add_model_tags(trainer._tag_names)


def withdraw_credit(trainer: Trainer) -> None:
    """Undo `credit_method`."""
    ours = set(trainer._tag_names) - set(type(trainer)._tag_names)
    del trainer._name, trainer._paper, trainer._tag_names
    trainer.model.model_tags[:] = [tag for tag in trainer.model.model_tags if tag not in ours]
