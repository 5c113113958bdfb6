"""Running an SFT objective: what it asks for, the warm-up, the totals and the guards."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from datasets import Dataset
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.utils import ModelOutput

from trl_coverage.compat.tempered_head import also_tempered
from trl_coverage.compat.trainers import SFTTrainer
from trl_coverage.compat.types import Call
from trl_coverage.core.ranks import from_every_replica
from trl_coverage.errors import SetupError, TrainingError, as_setup_error
from trl_coverage.objectives.base import Objective, State
from trl_coverage.objectives.tokens import Tokens
from trl_coverage.training.callbacks.stored_state import restore, store

from .start_model import start_log_probs
from .weight_totals import WeightTotals

LARGEST_WEIGHT = 1e16  # squared gradients pass the range of float32 soon after
STARVED_BELOW = 0.01
STEPS_TO_JUDGE = 10
ROWS_AT_ONCE = 256
PLAIN_NLL = Objective(max_token_weight=None)


class Reweighting(TrainerCallback):
    """Weighs each micro-batch, and at the end of an optimizer step merges what all ranks saw."""

    def __init__(self, trainer: SFTTrainer, loss_type: str, objective: Objective) -> None:
        self.trainer, self.loss_type, self.objective = trainer, loss_type, objective
        with as_setup_error():
            finding = objective.prepare(partial(_training_batches, trainer, loss_type))
        if finding:
            trainer.accelerator.print(finding)
        self._start_from({})

    def _start_from(self, stored: State) -> None:
        self.objective.start_from(stored)
        self._step = self._unlogged = WeightTotals()
        self._recent: deque[WeightTotals] = deque()
        self._starved: str | None = None

    @property
    def _active(self) -> Objective:
        is_plain = self.loss_type == "nll" or self.trainer.state.global_step < self.objective.nll_warmup_steps
        return PLAIN_NLL if is_plain else self.objective

    def scoring(self) -> AbstractContextManager[None]:
        """For the length of a training forward pass."""
        if temperature := self._active.temperature:
            return also_tempered(self.trainer.accelerator.unwrap_model(self.trainer.model), temperature)
        return nullcontext()

    def weighted_terms(self, tokens: Tokens, output: ModelOutput, call: Call) -> Tensor:
        """[B, T - 1] what takes the place of a training micro-batch's log-probabilities."""
        objective, mask, tokens = self._active, tokens.mask, replace(tokens, batch=call)
        if objective.temperature:
            tokens = replace(tokens, tempered_log_probs=output.tempered_log_probs[mask].float())
        if objective.needs_start_model:
            tokens = replace(tokens, start_log_q=start_log_probs(self.trainer, call)[mask].float())
        weights, values = objective.terms(tokens)
        if objective.max_token_weight is not None:
            weights = weights.clamp(max=objective.max_token_weight)
        weights = weights.detach()
        self.objective.observe(tokens)
        self._step += WeightTotals.of(tokens.log_q.cpu().numpy(), weights.cpu().numpy(), len(tokens.lengths))
        return values.new_zeros(mask.shape).masked_scatter(mask, weights * values)

    def flush_metrics(self) -> dict[str, float]:
        """The metrics of the steps since the last call."""
        totals, self._unlogged = self._unlogged, WeightTotals()
        return totals.metrics()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._start_from(restore(state, self.objective.state_name))
        if self.loss_type != "nll" and self.objective.nll_warmup_steps >= state.max_steps:
            self.trainer.accelerator.print(
                f"All {state.max_steps} steps fall within `nll_warmup_steps`: this run trains plain NLL only."
            )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        step, self._step = sum(from_every_replica(self.trainer, self._step), WeightTotals()), WeightTotals()
        self._unlogged += step
        if kept := self.objective.end_step(partial(from_every_replica, self.trainer)):
            store(state, self.objective.state_name, kept)

        if step.max_weight > LARGEST_WEIGHT:
            raise TrainingError(
                f"`{self.loss_type}` gave a very unlikely token a weight of {step.max_weight:.1e} at step "
                f"{state.global_step}, which overflows the gradient. Set `max_token_weight`."
            )
        if state.global_step > self.objective.nll_warmup_steps:
            self._starved = self._starvation(step, is_last=state.global_step >= state.max_steps)
        if self._starved:
            # Raising is left to `on_train_end`, so that the steps which did train reach a checkpoint.
            control.should_training_stop = control.should_log = True
            control.should_save = control.should_save or args.save_strategy == "steps"

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self._starved:
            raise TrainingError(self._starved)

    def _starvation(self, step: WeightTotals, is_last: bool) -> str | None:
        """The message to stop with, once enough steps in a row have together kept almost nothing."""
        sequences_to_judge = self.objective.sequences_to_judge
        self._recent.append(step)
        recent = sum(self._recent, WeightTotals())
        while len(self._recent) > STEPS_TO_JUDGE and recent.sequences - self._recent[0].sequences >= sequences_to_judge:
            self._recent.popleft()
            recent = sum(self._recent, WeightTotals())
        enough = (len(self._recent) >= STEPS_TO_JUDGE or is_last) and recent.sequences >= sequences_to_judge
        if not enough or recent.kept >= STARVED_BELOW * recent.tokens:
            return None
        return (
            f"`{self.loss_type}` kept {recent.kept} of {recent.tokens} supervised tokens over the last "
            f"{len(self._recent)} steps, too few to learn from. {self.objective.remedy_for_starving}"
        )


def _training_batches(trainer: SFTTrainer, loss_type: str) -> Iterator[Call]:
    """Through the trainer's own collator, so that the tokens and labels are exactly those it trains on."""
    data = trainer.train_dataset
    if not isinstance(data, Dataset) or "input_ids" not in data.column_names:
        raise SetupError(f"`{loss_type}` reads all references first, so it needs text data that is not a stream.")
    for columns in data.iter(ROWS_AT_ONCE):
        rows = zip(*columns.values(), strict=True)
        yield trainer.data_collator([dict(zip(columns, row, strict=True)) for row in rows])
