"""Preference training with calibrated implicit rewards."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel, TrainerCallback, TrainerState, TrainingArguments
from trl import DPOTrainer

from trl_coverage.compat.dpo_trainer import DPOHooks, reference_log_probs, with_reference, with_reference_given
from trl_coverage.compat.first_rank_loading import loading_on_first_rank
from trl_coverage.compat.fused_head import HeadTap, loss_bypassed
from trl_coverage.compat.model_internals import zeroed
from trl_coverage.compat.stock_trainer import by_name, withdraw_credit
from trl_coverage.compat.types import REWARDS_KEY, Call, Loss
from trl_coverage.core.models import ModelOrName, noise_rates
from trl_coverage.core.modes import keep_four_bits_trainable
from trl_coverage.errors import SetupError, refuse
from trl_coverage.objectives.preference import MARGIN_LOSSES, calibrated_loss
from trl_coverage.prefixes.sharing import share_prefixes
from trl_coverage.training.callbacks.coverage_meter import CoverageMeter
from trl_coverage.training.callbacks.precision_recall import add_if_configured
from trl_coverage.training.callbacks.probe import target_rewards
from trl_coverage.training.callbacks.reward_drift import RewardDriftCallback, drift_figure_in
from trl_coverage.training.common.adapters import adapter_loaded
from trl_coverage.training.common.arguments import default_output_dir, launch_problems, settings_in, wants_sharing
from trl_coverage.training.common.papers import cite
from trl_coverage.training.common.proof import prove_on_untested_versions
from trl_coverage.training.common.rows import prepare_pairs, with_standard_rows
from trl_coverage.training.common.safeguards import Safeguards
from trl_coverage.training.common.saved_model import start_model

from .config import CalDPOConfig, CalibrationSettings, calibrated_loss_in, dpo_problems, weighted_losses
from .default_loss import STOCK_DEFAULT, leaves_the_loss_open, trained_plain_dpo, with_default_loss
from .reference import match_reference_adapter_dtype, reference_problems
from .reward_columns import RewardCollator, check_rewards
from .startup import Startup


class CalDPOTrainer(Safeguards, DPOHooks):
    """`DPOTrainer` with the losses `cal_dpo`, `cal_ipo` and `cal_slic`, and a `RewardDriftCallback`.

    It takes the same arguments, and `model` may also name a saved adapter. See docs/reference/dpo-losses.md.
    """

    prepare_rows = staticmethod(prepare_pairs)

    def __init__(
        self,
        model: ModelOrName,
        ref_model: PreTrainedModel | None = None,
        args: TrainingArguments | None = None,
        *more: object,
        coverage_meter: CoverageMeter | None = None,
        **named: object,
    ) -> None:
        kwargs: Call = by_name(DPOTrainer, more) | named
        args = args or CalDPOConfig(output_dir=default_output_dir(model, "Cal-DPO"))
        self._chose_its_loss, args = leaves_the_loss_open(args), with_default_loss(args)
        refuse(dpo_problems(args))
        kwargs, self.started_from = with_standard_rows(kwargs, args), start_model(model, args)
        self._calibration = settings = settings_in(args, CalibrationSettings)
        self.reward_columns = list(settings.reward_columns or [])
        if self.reward_columns:
            check_rewards(kwargs.get("train_dataset"), self.reward_columns, "train")
            check_rewards(kwargs.get("eval_dataset"), self.reward_columns, "eval")

        calibrated = calibrated_loss_in(args)
        if calibrated:
            prove_on_untested_versions(calibrated)
        with loading_on_first_rank(args), adapter_loaded(model, args, kwargs) as stock_kwargs:
            super().__init__(ref_model=ref_model, args=args, **stock_kwargs)

        refuse([*launch_problems(self, calibrated), *(reference_problems(self) if calibrated else ())])
        self.before_reference_is_used()
        if calibrated:
            cite(self, calibrated)
        if self.reward_columns:
            self.data_collator = RewardCollator(self.data_collator, self.reward_columns, settings.center_rewards)

        given = [each for each in self.callback_handler.callbacks if isinstance(each, RewardDriftCallback)]
        self._drift = RewardDriftCallback(
            self,
            steps=settings.drift_steps or None,
            num_pairs=settings.drift_num_pairs,
            threshold=settings.drift_threshold,
            patience=settings.drift_patience,
            stop=settings.drift_stop,
        )
        self.add_callback(Startup(lambda state: self._drift.probe(state), settings, ref_model is not None))
        if (best_by := drift_figure_in(args)) and settings.drift_steps == 0 and not given:
            raise SetupError(f"`metric_for_best_model: {best_by}` needs the probes that `drift_steps: 0` turns off.")
        for each in given:  # so that they come after the start-up check
            self.remove_callback(each)
        for each in given or [self._drift] * (settings.drift_steps != 0):
            self.add_callback(each)
        add_if_configured(self, kwargs.get("eval_dataset"), coverage_meter)

    def add_callback(self, callback: type[TrainerCallback] | TrainerCallback) -> None:
        """As in `Trainer`, except that a `RewardDriftCallback` replaces the built-in one."""
        callback = callback() if isinstance(callback, type) else callback
        if isinstance(callback, RewardDriftCallback):
            callback.attach(self)
            if self._drift in self.callback_handler.callbacks:
                self.remove_callback(self._drift)
            self._drift = callback
        super().add_callback(callback)

    def before_resuming(self, checkpoint: Path, state: TrainerState) -> None:
        if self._chose_its_loss and trained_plain_dpo(state):
            self.args.loss_type = self.loss_types = list(STOCK_DEFAULT)
            self._chose_its_loss = False
            withdraw_credit(self)
            self.accelerator.print(f"{checkpoint} was trained with plain DPO, and goes on with it.")

    def before_reference_is_used(self) -> None:
        if wants_sharing(self.args):
            share_prefixes(self)
        match_reference_adapter_dtype(self.model)
        keep_four_bits_trainable(self.model.modules())
        models = [each for each in (self.model, self.ref_model) if each is not None and self.args.disable_dropout]
        self._noise_rates = [rate for model in models for rate in noise_rates(model)]

    def training_step(self, model: Module, inputs: Call, num_items_in_batch: Tensor | int | None = None) -> Tensor:
        with zeroed(self._noise_rates):  # activation checkpointing runs the layers again after `compute_loss`
            return super().training_step(model, inputs, num_items_in_batch)

    def compute_ref_log_probs(self, model: Module, inputs: Call) -> tuple[Tensor, Tensor]:
        with zeroed(self._noise_rates):
            return super().compute_ref_log_probs(model, _without_rewards(inputs))

    def get_batch_samples(
        self, epoch_iterator: Iterator[Call], num_batches: int, device: torch.device
    ) -> tuple[list[Call], Tensor | int | None]:
        """For a calibrated loss, the items of an optimizer step are its pairs on all ranks."""
        batches, num_items = super().get_batch_samples(epoch_iterator, num_batches, device)
        if batches and calibrated_loss_in(self.args):
            pairs = torch.tensor(sum(len(batch["input_ids"]) // 2 for batch in batches), device=device)
            num_items = self.accelerator.gather(pairs).sum()
        return batches, num_items

    def compute_loss(
        self, model: Module, inputs: Call, return_outputs: bool = False, num_items_in_batch: Tensor | int | None = None
    ) -> Loss:
        self._calibrated_batch = False
        with zeroed(self._noise_rates):
            result = super().compute_loss(
                model, inputs, return_outputs=return_outputs, num_items_in_batch=num_items_in_batch
            )
        calibrated = calibrated_loss_in(self.args)
        if calibrated and not self._calibrated_batch:
            raise loss_bypassed(self, calibrated)
        if not calibrated or num_items_in_batch is None or return_outputs:
            return result
        # The trainer averages micro-batches equally, which would overweigh the pairs of a short one.
        micro_batches = self.current_gradient_accumulation_steps * self.accelerator.num_processes
        return result * (len(inputs["input_ids"]) // 2 * micro_batches / num_items_in_batch)

    def batch_loss(self, stock_loss: Callable[..., Loss], model: Module, inputs: Call, outputs: bool) -> Loss:
        """TRL computes its own losses and all its metrics; ours are added from the same forward pass."""
        if not calibrated_loss_in(self.args):
            return stock_loss(model, inputs, outputs)
        losses = weighted_losses(self.args)
        reference = reference_log_probs(self, inputs)
        batch = with_reference(_without_rewards(inputs), reference)
        seen: list[Tensor] = []
        tap = HeadTap(model, lambda output, _: seen.append(output.log_probs))
        with with_reference_given(self, [loss for loss in losses if loss[0] not in MARGIN_LOSSES]):
            result = stock_loss(tap, batch, outputs)
        if not seen:
            return result

        self._calibrated_batch = True
        policy = seen[0].float().sum(dim=1).view(2, -1).T  # TRL stacks the chosen rows above the rejected ones
        ratios, rewards = policy - reference.to(policy.device), target_rewards(inputs).to(policy.device)
        loss = result[0] if isinstance(result, tuple) else result
        for name, weight in losses:
            if name in MARGIN_LOSSES:
                per_pair = calibrated_loss(name, ratios, rewards, self.args.beta, self._calibration.calibration_weight)
                loss = loss + weight * per_pair.mean()
        return (loss, result[1]) if outputs else loss


def _without_rewards(batch: Call) -> Call:
    return {key: value for key, value in batch.items() if key != REWARDS_KEY}
