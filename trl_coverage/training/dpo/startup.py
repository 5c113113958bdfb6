"""What a preference run checks, says and records before its first step."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from trl import DPOConfig

from trl_coverage.compat.trainers import DPOTrainer
from trl_coverage.errors import SetupError
from trl_coverage.objectives.first_loss import TRL_LOSSES, Start, first_loss
from trl_coverage.objectives.preference import MARGIN_LOSSES
from trl_coverage.training.callbacks.probe import Probe
from trl_coverage.training.callbacks.stored_state import store

from .config import CalibrationSettings, calibrated_loss_in, weighted_losses

# Rounding noise allowed in one token's log-probability. It adds up as the square root of the length.
FLOAT32_NOISE = 5e-4
LOW_PRECISION_NOISE = 0.1


class Startup(TrainerCallback):
    """Runs once the model is sharded and placed, which is when it can first be scored."""

    def __init__(
        self, probe: Callable[[TrainerState], Probe], settings: CalibrationSettings, explicit_reference: bool
    ) -> None:
        self.probe, self.settings = probe, settings
        self.starts_at_reference = not explicit_reference

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        probe = self.probe(state)
        args = probe.trainer.args
        store(state, "loss", {"loss_type": list(args.loss_type)})
        fresh = self.starts_at_reference and state.global_step == 0
        if fresh:
            _check_zero_rewards(probe, args)
        lines = list(_describe(probe, args, self.settings, fresh))  # every rank takes part in scoring the probe
        if state.is_world_process_zero:
            print("\n  ".join(lines), flush=True)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.starts_at_reference = False  # for a later `train()` on the same trainer


def _check_zero_rewards(probe: Probe, args: DPOConfig) -> None:
    count = probe.pairs_per_round
    # Training mode also exposes leftover dropout, unless the user asked for noise.
    policy = probe.policy(training=args.disable_dropout and args.neftune_noise_alpha is None, num_pairs=count)
    ratios = policy - probe.reference()[:count]
    noise = np.sqrt(np.mean(np.square(ratios) / probe.lengths[:count].clip(min=1)))
    if not noise <= (LOW_PRECISION_NOISE if _is_low_precision(probe.trainer) else FLOAT32_NOISE):
        raise SetupError(
            f"The step-0 rewards are not zero: policy and reference differ by up to {np.abs(ratios).max():.3g} nats "
            "before any update. If the model was changed in memory, TRL took the unchanged one on disk as the "
            "reference: pass `ref_model=copy.deepcopy(model)`, or save the model and train from its folder. Otherwise "
            "the model has dropout that `disable_dropout` cannot reach: set it to 0 in `model_init_kwargs`."
        )


def _is_low_precision(trainer: DPOTrainer) -> bool:
    reduced_weights = any(parameter.element_size() < 4 for parameter in trainer.model.parameters())
    return reduced_weights or trainer.accelerator.mixed_precision != "no" or bool(trainer.args.tf32)


def _describe(probe: Probe, args: DPOConfig, settings: CalibrationSettings, fresh: bool) -> Iterator[str]:
    losses, reference = weighted_losses(args), probe.reference()
    terms = [name if weight == 1 else f"{weight:g} x {name}" for name, weight in losses]
    yield f"Loss: {' + '.join(terms)}, with beta = {args.beta:g}"
    pairs = f"{len(probe.rows)} {'held-out' if probe.held_out else 'training'} probe pairs"

    if calibrated_loss_in(args):
        targets = probe.rewards / args.beta
        chosen, rejected = targets.mean(axis=0)
        source = f"means over {pairs}, from {' and '.join(settings.reward_columns)}" if settings.reward_columns else ""
        yield (
            f"Targets: log-ratios of {chosen:+.4g} nats for chosen and {rejected:+.4g} for rejected responses "
            f"({source or '1 / (2 beta)'}), with calibration_weight = {settings.calibration_weight:g}"
        )
        # A probability cannot pass 1, so a log-ratio cannot pass -log pi_ref.
        unreachable = (targets > -reference).any(axis=1).mean()
        advice = " Those responses are pushed towards certainty; a higher beta lowers the target." * bool(unreachable)
        yield f"Unreachable targets: {unreachable:.0%} of {pairs}.{advice}"
    else:
        yield "Targets: none, because no calibrated loss is in use"

    if all(name in MARGIN_LOSSES or name in TRL_LOSSES for name, _ in losses):  # a subclass may add its own
        start = Start(
            rewards=torch.from_numpy(probe.rewards),
            beta=args.beta,
            calibration_weight=settings.calibration_weight,
            label_smoothing=args.label_smoothing,
            chosen_nll=-reference[:, 0].sum() / max(probe.lengths[:, 0].sum(), 1),
        )
        expected = sum(weight * first_loss(name, start) for name, weight in losses)
        yield f"Expected first loss: {expected:.4f}" + ("" if fresh else " (for a policy equal to the reference)")
