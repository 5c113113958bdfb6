"""Watching the implicit rewards of a DPO run."""

import logging
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import trl
import wandb
from numpy.typing import NDArray
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from trl_coverage.compat.trainers import DPOTrainer
from trl_coverage.errors import SetupError, refuse

from .alerts import raise_alert
from .drift import drift_metrics
from .probe import Probe, probed_sets
from .stored_state import restore, store
from .trackers import before_the_summary, is_run_summary, log_media, log_scalars, shield_from_wandb

logger = logging.getLogger(__name__)

DEFAULT_THRESHOLD = -0.3  # where generations began to suffer: see docs/results.md
DEFAULT_PATIENCE = 3
# Pairs trained between probes, per probed pair. Training on a pair takes at least two passes and probing it
# takes one, so the wide spacing costs about 3%. A short run is probed more closely, so that it can still alert.
WIDE_SPACING, CLOSEST_SPACING = 16, 3
PROBES_IN_A_SHORT_RUN = 4
TABLE_ROWS = 10


@dataclass
class _Streak:
    """Of one evaluation set."""

    probes_below: int = 0
    alerted: bool = False


def drift_problems(steps: int | None, num_pairs: int | None, threshold: float, patience: int) -> Iterator[str]:
    for name, count in [("drift_steps", steps), ("drift_num_pairs", num_pairs), ("drift_patience", patience)]:
        if count is not None and count < 1:
            yield f"`{name}` must be at least 1; got {count}."
    if math.isnan(threshold):
        yield "`drift_threshold` must be a number."


class RewardDriftCallback(TrainerCallback):
    """Scores a fixed probe of pairs during DPO training, and alerts when the chosen responses keep losing likelihood.

    Args:
        trainer: A `DPOTrainer` or a subclass.
        steps: Optimizer steps between probes. By default, spaced to cost under 5% of the run.
        num_pairs: Size of the probe. By default 1% of the pairs trained on, from 32 to 256, for each evaluation set.
        threshold: The `drift/chosen_per_token`, in nats, below which a probe counts as drifted.
        patience: Drifted probes in a row that raise the alert. A run's last probe raises it alone.
        stop: Whether the alert also ends training.
    """

    def __init__(
        self,
        trainer: trl.DPOTrainer,
        *,
        steps: int | None = None,
        num_pairs: int | None = None,
        threshold: float = DEFAULT_THRESHOLD,
        patience: int = DEFAULT_PATIENCE,
        stop: bool = False,
    ) -> None:
        if not isinstance(trainer, DPOTrainer):
            raise SetupError(f"`RewardDriftCallback` needs a `DPOTrainer`; got {type(trainer).__name__}.")
        refuse(drift_problems(steps, num_pairs, threshold, patience))
        self.trainer = trainer
        shield_from_wandb(trainer)
        self.steps, self.num_pairs = steps, num_pairs
        self.threshold, self.patience, self.stop = threshold, patience, stop
        self._probe_of_run: tuple[TrainerState, Probe] | None = None

    def probe(self, state: TrainerState) -> Probe:
        """This run's probe. A resumed run keeps its size, and so its pairs, even if it is made longer."""
        if self._probe_of_run is None or self._probe_of_run[0] is not state:
            per_set = min(max(state.max_steps * self._pairs_per_step() // 100, 32), 256)
            size = self.num_pairs or restore(state, "drift").get("num_pairs", per_set * len(probed_sets(self.trainer)))
            self._probe_of_run = state, Probe(self.trainer, size)
        return self._probe_of_run[1]

    def interval(self, state: TrainerState) -> int:
        """Optimizer steps between probes."""
        steps_per_probe = len(self.probe(state).rows) / self._pairs_per_step()
        wide, closest = math.ceil(WIDE_SPACING * steps_per_probe), math.ceil(CLOSEST_SPACING * steps_per_probe)
        return self.steps or min(max(state.max_steps // PROBES_IN_A_SHORT_RUN, closest), wide)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        stored = restore(state, "drift")
        self._last_step: int = stored.get("last_step", -1)
        self._latest: dict[str, dict[str, float]] = {}
        overall = {key: stored.get(key, default) for key, default in asdict(_Streak()).items()}
        self._streaks = {name: _Streak(**stored.get("sets", {}).get(name, overall)) for name in self.probe(state).sets}
        if self._last_step < 0:
            self._measure(state, control)
        elif self.stop and overall["alerted"]:
            control.should_training_stop = True
            if state.is_world_process_zero:
                logger.warning("The drift alert has stopped this run. To train on, turn `drift_stop` off.")

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if state.global_step % self.interval(state) == 0 or state.global_step >= state.max_steps:
            self._measure(state, control)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: dict[str, float]
    ) -> None:
        if is_run_summary(given["logs"]):
            with before_the_summary(state):
                if self._last_step != state.global_step:
                    self._measure(state, control)
                self._judge(state, control, is_last=True)

    def _pairs_per_step(self) -> int:
        return self.trainer.get_total_train_batch_size(self.trainer.args)

    def _measure(self, state: TrainerState, control: TrainerControl) -> None:
        probe = self.probe(state)
        policy, reference = probe.policy(), probe.reference()
        ratios = policy - reference
        if state.global_step == 0:  # a precomputed reference was rounded in other batches, which is no fall
            ratios[np.isclose(policy, reference, rtol=1e-5, atol=0)] = 0

        def metrics_of(pairs: list[int] | slice) -> dict[str, float]:
            return drift_metrics(ratios[pairs], probe.rewards[pairs], probe.lengths[pairs, 0], self.trainer.args.beta)

        self._last_step = state.global_step
        self._latest = {name: metrics_of(pairs) for name, pairs in probe.sets.items()}
        named = {_key(key, name): value for name, each in self._latest.items() for key, value in each.items()}
        log_scalars(self.trainer, metrics_of(slice(None)) | named)
        log_media(self.trainer, lambda: self._media(probe, ratios))
        for name, streak in self._streaks.items():
            drifted = self._latest[name]["drift/chosen_per_token"] < self.threshold
            streak.probes_below = streak.probes_below + 1 if drifted else 0
        self._judge(state, control, is_last=state.global_step >= state.max_steps)

    def _judge(self, state: TrainerState, control: TrainerControl, is_last: bool) -> None:
        for name in self._latest:
            streak = self._streaks[name]
            if streak.probes_below >= (1 if is_last else self.patience) and not streak.alerted:
                streak.alerted = True
                self._alert(name, state, control, stop=self.stop and not is_last)
        sets = {name: asdict(streak) for name, streak in self._streaks.items()}
        overall = {key: max(each[key] for each in sets.values()) for key in asdict(_Streak())}
        progress = {"num_pairs": self.probe(state).num_pairs, "last_step": self._last_step, **overall}
        store(state, "drift", progress if "" in sets else progress | {"sets": sets})

    def _media(self, probe: Probe, ratios: NDArray) -> dict[str, wandb.Histogram | wandb.Table]:
        implicit = self.trainer.args.beta * ratios
        chosen = implicit[:, 0]
        lowest = np.argsort(chosen, kind="stable")[:TABLE_ROWS]
        return {
            "drift/chosen_histogram": wandb.Histogram(chosen[np.isfinite(chosen)].tolist(), num_bins=32),
            "drift/most_fallen": wandb.Table(
                columns=["chosen_reward", "rejected_reward", "prompt", "chosen", "rejected"],
                data=[[*implicit[index].tolist(), *probe.texts(index)] for index in lowest],
            ),
        }

    def _alert(self, name: str, state: TrainerState, control: TrainerControl, stop: bool) -> None:
        metrics = self._latest[name]
        message = (
            f"Reward drift at step {state.global_step}: the chosen responses{name and f' of `{name}`'} are losing "
            f"likelihood. {_key('drift/chosen_per_token', name)} is {metrics['drift/chosen_per_token']:.3g} and has "
            f"been below {self.threshold:g} for {self._streaks[name].probes_below} probe(s) in a row; "
            f"{metrics['drift/chosen_below_zero']:.0%} of chosen responses are less likely than under the reference. "
            "Try a lower learning rate, a higher beta or a calibrated loss."
        )
        raise_alert(self.trainer, control, f"Reward drift{name and f' in {name}'}", message, stop)


def _key(key: str, set_name: str) -> str:
    return key.replace("/", f"/{set_name}/") if set_name else key
