"""Recall-oriented SFT losses, Cal-DPO, and sampling temperatures chosen from evidence, for TRL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.versions import import_ours

if TYPE_CHECKING:
    from .prefixes.sharing import share_prefixes as share_prefixes
    from .sampling.local.forcing import reshape_texts as reshape_texts
    from .sampling.sample import sample as sample
    from .studies.calibration.calibrated import load_calibrated as load_calibrated
    from .studies.calibration.config import CalibrationConfig as CalibrationConfig
    from .studies.calibration.run import calibrate as calibrate
    from .studies.sweep.config import SweepConfig as SweepConfig
    from .studies.sweep.run import run_sweep as run_sweep
    from .training.callbacks.precision_recall import PrecisionRecallCallback as PrecisionRecallCallback
    from .training.callbacks.reward_drift import RewardDriftCallback as RewardDriftCallback
    from .training.dpo.config import CalDPOConfig as CalDPOConfig
    from .training.dpo.trainer import CalDPOTrainer as CalDPOTrainer
    from .training.sft.config import CoverageSFTConfig as CoverageSFTConfig
    from .training.sft.trainer import CoverageSFTTrainer as CoverageSFTTrainer

# Loaded on first use, because importing TRL takes seconds.
_MODULES = {
    "CalDPOConfig": ".training.dpo.config",
    "CalDPOTrainer": ".training.dpo.trainer",
    "CalibrationConfig": ".studies.calibration.config",
    "CoverageSFTConfig": ".training.sft.config",
    "CoverageSFTTrainer": ".training.sft.trainer",
    "PrecisionRecallCallback": ".training.callbacks.precision_recall",
    "RewardDriftCallback": ".training.callbacks.reward_drift",
    "SweepConfig": ".studies.sweep.config",
    "calibrate": ".studies.calibration.run",
    "load_calibrated": ".studies.calibration.calibrated",
    "reshape_texts": ".sampling.local.forcing",
    "run_sweep": ".studies.sweep.run",
    "sample": ".sampling.sample",
    "share_prefixes": ".prefixes.sharing",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("trl-coverage")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_ours(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
