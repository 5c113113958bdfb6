"""A trainer's arguments as upstream must see them: as a copy, or changed for the length of a block."""

from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path

from transformers import TrainingArguments

from trl_coverage.core.keys import is_ours, own_fields
from trl_coverage.core.secrets import public_settings

from .swapping import swapped


def public_arguments(args: TrainingArguments) -> TrainingArguments:
    """A copy without tokens and passwords."""
    public = object.__new__(type(args))
    vars(public).update(public_settings(vars(args)))
    return public


def stock_arguments(args: TrainingArguments) -> TrainingArguments:
    """What may be pickled: the same arguments in TRL's own class, without ours and without secrets."""
    if not any(map(is_ours, type(args).__mro__)):
        return public_arguments(args)
    kind: type[TrainingArguments] = next(each for each in type(args).__mro__ if each.__module__.startswith("trl."))
    stock, ours = object.__new__(kind), set(own_fields(type(args))) - {each.name for each in fields(kind)}
    vars(stock).update({name: value for name, value in vars(args).items() if name not in ours})
    return public_arguments(stock)


def already_applied(args: TrainingArguments, *names: str) -> AbstractContextManager[None]:
    """Hide settings that we act on ourselves. The trainer would apply them again, or warn that it ignores them."""
    return swapped(args, **dict.fromkeys(names))


def hiding_loading_secrets(args: TrainingArguments) -> AbstractContextManager[None]:
    """For once the model is loaded: trackers record these as training begins."""
    return swapped(args, model_init_kwargs=public_settings(vars(args)["model_init_kwargs"]))


def writing_to(args: TrainingArguments, folder: Path) -> AbstractContextManager[None]:
    """The model card and the trainer's state take no folder of their own."""
    return swapped(args, output_dir=str(folder))
