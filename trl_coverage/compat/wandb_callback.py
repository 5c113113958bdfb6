"""Wrapping transformers' W&B callback in place, since it may be the user's own subclass or already have a run."""

from contextlib import ContextDecorator

from transformers import TrainingArguments
from transformers.integrations import WandbCallback

from .arguments import public_arguments, stock_arguments
from .redaction import starting_discreetly


def shield(callback: WandbCallback, guard: ContextDecorator) -> None:
    """Show it no secret, and run each of its events inside `guard`."""
    if "setup" in vars(callback):
        return
    setup, on_train_end = callback.setup, callback.on_train_end

    def setup_discreetly(args: TrainingArguments, *others: object, **named: object) -> None:
        with starting_discreetly():
            setup(public_arguments(args), *others, **named)

    def end_with_stock_arguments(args: TrainingArguments, *others: object, **named: object) -> None:
        # With `WANDB_LOG_MODEL`, a stock trainer pickles them into the model's artifact, and would push `output_dir`.
        stock = stock_arguments(args)
        stock.push_to_hub = stock.enable_jit_checkpoint = False
        on_train_end(stock, *others, **named)

    callback.setup, callback.on_train_end = setup_discreetly, end_with_stock_arguments
    for event in (name for name in vars(WandbCallback) if name.startswith("on_")):
        setattr(callback, event, guard(getattr(callback, event)))
