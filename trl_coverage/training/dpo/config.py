"""The configuration of `CalDPOTrainer`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from trl import DPOConfig

from trl_coverage.compat.dpo_trainer import stock_losses
from trl_coverage.core.drift import DRIFT_THRESHOLD
from trl_coverage.core.keys import key
from trl_coverage.errors import did_you_mean, refuse
from trl_coverage.objectives.preference import MARGIN_LOSSES
from trl_coverage.training.callbacks.precision_recall_settings import CoverageEvalSettings
from trl_coverage.training.callbacks.reward_drift import (
    DEFAULT_PATIENCE,
    drift_problems,
)
from trl_coverage.training.common.arguments import SharingSettings, fall_back_to_cpu, settings_in

LOSS_TYPES = [*MARGIN_LOSSES, *stock_losses()]
_OR_DPO = 'Remove it, or train plain DPO with `CalDPOConfig(loss_type="sigmoid")`.'
_READ_LABEL_SMOOTHING = ("aot", "aot_unpaired", "exo_pair", "robust", "udpo")


@dataclass
class CalibrationSettings:
    """The fields that `CalDPOConfig` adds to `DPOConfig`."""

    calibration_weight: float = key(1.0, "Weight of the calibration term.")
    reward_columns: list[str] | None = key(
        None, "The two columns with the chosen and the rejected reward. Without them, +1/2 and -1/2."
    )
    center_rewards: bool = key(True, "Subtract each pair's midpoint from its rewards.")
    drift_steps: int | None = key(
        None, "Optimizer steps between drift probes; 0 turns them off. By default, spaced to be cheap."
    )
    drift_num_pairs: int | None = key(None, "Pairs in the drift probe. By default 32 to 256, by the length of the run.")
    drift_threshold: float = key(
        DRIFT_THRESHOLD, "The `drift/chosen_per_token`, in nats, below which a probe counts as drifted."
    )
    drift_patience: int = key(DEFAULT_PATIENCE, "Drifted probes in a row that raise the alert.")
    drift_stop: bool = key(False, "End training when the drift alert fires.")


@dataclass
class CalDPOConfig(CoverageEvalSettings, SharingSettings, CalibrationSettings, DPOConfig):
    """`DPOConfig`, with the calibrated losses and the drift callback's settings. See docs/reference/dpo-losses.md."""

    loss_type: list[str] = field(
        default_factory=lambda: ["cal_dpo"],
        metadata={
            "help": "`cal_dpo`, `cal_ipo`, `cal_slic` or any of TRL's losses. Several are summed by `loss_weights`.",
            "choices": LOSS_TYPES,
        },
    )
    beta: float = key(0.1, "In a calibrated loss, the log-ratios aim at +-1 / (2 beta) nats. In TRL's, as in DPO.")

    def __post_init__(self) -> None:
        fall_back_to_cpu(self)
        super().__post_init__()
        refuse([*dpo_problems(self), *self.coverage_problems()])
        self.warn_if_unread()


def weighted_losses(args: DPOConfig) -> list[tuple[str, float]]:
    return list(zip(args.loss_type, args.loss_weights or [1.0] * len(args.loss_type), strict=True))


def calibrated_loss_in(args: DPOConfig) -> str | None:
    return next((name for name in args.loss_type if name in MARGIN_LOSSES), None)


def dpo_problems(args: DPOConfig) -> Iterator[str]:
    settings, calibrated = settings_in(args, CalibrationSettings), calibrated_loss_in(args)
    if not calibrated and not isinstance(args, CalDPOConfig):
        return  # a stock config with a stock loss is TRL's business
    yield from _value_problems(args, settings)
    if args.padding_free:
        yield "TRL's DPO trainer cannot run `padding_free`. Remove it."
    if args.label_smoothing_factor:
        yield "`label_smoothing_factor` has no effect on preference losses. Remove it."
    if args.label_smoothing and not set(args.loss_type) & set(_READ_LABEL_SMOOTHING):
        yield f"`label_smoothing` only has an effect on {', '.join(_READ_LABEL_SMOOTHING)}. Remove it."
    if calibrated:
        yield from _calibration_conflicts(args, settings, calibrated)
    elif settings.reward_columns:
        yield f"`reward_columns` needs a `loss_type` that uses rewards: {', '.join(MARGIN_LOSSES)}."


def _value_problems(args: DPOConfig, settings: CalibrationSettings) -> Iterator[str]:
    if not args.loss_type:
        yield "`loss_type` is empty."
    for name in args.loss_type:
        if name not in LOSS_TYPES:
            yield f"`loss_type` must be among {', '.join(LOSS_TYPES)}; got {name!r}.{did_you_mean(name, LOSS_TYPES)}"
    if not 0 < args.beta < math.inf:
        yield f"`beta` must be above 0; got {args.beta}."
    if not 0 <= settings.calibration_weight < math.inf:
        yield f"`calibration_weight` must be at least 0; got {settings.calibration_weight}."
    columns = settings.reward_columns
    if columns is not None and (isinstance(columns, str) or len(columns) != 2 or columns[0] == columns[1]):
        yield f"`reward_columns` must name two columns, the chosen reward and then the rejected one; got {columns!r}."
    yield from drift_problems(
        settings.drift_steps or None, settings.drift_num_pairs, settings.drift_threshold, settings.drift_patience
    )
    if settings.drift_stop and settings.drift_steps == 0:
        yield "`drift_stop` needs the probes that `drift_steps: 0` turns off."


def _calibration_conflicts(args: DPOConfig, settings: CalibrationSettings, loss_type: str) -> Iterator[str]:
    for name, neutral in [("ld_alpha", None), ("use_weighting", False), ("f_divergence_type", "reverse_kl")]:
        if getattr(args, name) != neutral:
            yield f"`{name}` does not apply to `{loss_type}`, which calibrates plain log-ratios. {_OR_DPO}"
    if args.fp16 and settings.calibration_weight > 2 * args.beta**2 * torch.finfo(torch.float16).max:
        yield f"At `beta: {args.beta}` the first loss is beyond the range of `fp16`. Use `bf16`, or raise `beta`."
