"""Watching the implicit rewards of a DPO or KTO run."""

import logging
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import transformers
from numpy.typing import NDArray
from transformers import TrainerControl, TrainerState, TrainingArguments

from trl_coverage.compat.trainers import DPOTrainer, KTOTrainer, Trainer
from trl_coverage.core.drift import DRIFT_THRESHOLD
from trl_coverage.core.terminal import printable
from trl_coverage.errors import SetupError, did_you_mean, refuse
from trl_coverage.report.types import Histogram, Media, Table

from .alerts import raise_alert
from .attached import AttachedCallback
from .drift import BETTER_WHEN_LOWER
from .probe import Probe, probed_sets
from .stored_state import restore, store
from .trackers import before_the_summary, is_run_summary, log_media, log_scalars
from .unpaired_probe import UnpairedProbe

logger = logging.getLogger(__name__)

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


class RewardDriftCallback(AttachedCallback):
    """Scores a fixed probe during DPO or KTO training, and alerts when the chosen responses keep losing likelihood.

    Args:
        trainer: A `DPOTrainer`, a `KTOTrainer` or a subclass. Leave it out in `callbacks=[...]`.
        steps: Optimizer steps between probes. By default, spaced to cost under 5% of the run.
        num_pairs: Size of the probe. By default 1% of the pairs trained on, from 32 to 256, for each evaluation set.
        threshold: The `drift/chosen_per_token`, in nats, below which a probe counts as drifted.
        patience: Drifted probes in a row that raise the alert. A run's last probe raises it alone.
        stop: Whether the alert also ends training.
    """

    trainer: DPOTrainer

    def __init__(
        self,
        trainer: transformers.Trainer | None = None,
        *,
        steps: int | None = None,
        num_pairs: int | None = None,
        threshold: float = DRIFT_THRESHOLD,
        patience: int = DEFAULT_PATIENCE,
        stop: bool = False,
    ) -> None:
        refuse(drift_problems(steps, num_pairs, threshold, patience))
        self.steps, self.num_pairs = steps, num_pairs
        self.threshold, self.patience, self.stop = threshold, patience, stop
        super().__init__(trainer)

    def fit_to(self, trainer: Trainer) -> None:
        if not isinstance(trainer, DPOTrainer | KTOTrainer):
            name = type(trainer).__name__
            raise SetupError(f"`RewardDriftCallback` needs a `DPOTrainer` or a `KTOTrainer`; got {name}.")
        self._kind = UnpairedProbe if isinstance(trainer, KTOTrainer) else Probe
        self._probe_of_run: tuple[TrainerState, Probe] | None = None
        if best_by := drift_figure_in(trainer.args):
            known = [_key(f"drift/{each}", name) for name in ("", *probed_sets(trainer)) for each in self._kind.figures]
            if best_by not in known:
                raise SetupError(
                    f"`metric_for_best_model`: no drift figure is `{best_by}`.{did_you_mean(best_by, known)}"
                )
            if best_by.endswith(BETTER_WHEN_LOWER):  # transformers takes all but a loss as better when greater
                trainer.args.greater_is_better = False

    def probe(self, state: TrainerState) -> Probe:
        """This run's probe. A resumed run keeps its size, and so its pairs, even if it is made longer."""
        if self._probe_of_run is None or self._probe_of_run[0] is not state:
            per_set = min(max(state.max_steps * self._pairs_per_step() // 100, 32), 256)
            size = self.num_pairs or restore(state, "drift").get("num_pairs", per_set * len(probed_sets(self.trainer)))
            self._probe_of_run = state, self._kind(self.trainer, size)
        return self._probe_of_run[1]

    def interval(self, state: TrainerState) -> int:
        """Optimizer steps between probes."""
        steps_per_probe = len(self.probe(state).rows) / self._pairs_per_step()
        wide, closest = math.ceil(WIDE_SPACING * steps_per_probe), math.ceil(CLOSEST_SPACING * steps_per_probe)
        return self.steps or min(max(state.max_steps // PROBES_IN_A_SHORT_RUN, closest), wide)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        super().on_train_begin(args, state, control)
        stored = restore(state, "drift")
        self._last_step: int = stored.get("last_step", -1)
        self._latest: dict[str, dict[str, float]] = {}
        overall = {key: stored.get(key, default) for key, default in asdict(_Streak()).items()}
        self._streaks = {name: _Streak(**stored.get("sets", {}).get(name, overall)) for name in self.probe(state).sets}
        if self._last_step < 0:
            self._measure(state, control)
            if state.is_world_process_zero:
                every = f"every {self.interval(state)} steps of {state.max_steps}, and at the end"
                print(f"Reward drift is probed {every}. `drift_steps`, or the callback's `steps`, sets that.")
        elif self.stop and overall["alerted"]:
            control.should_training_stop = True
            if state.is_world_process_zero:
                logger.warning("The drift alert has stopped this run. To train on, turn `drift_stop` off.")

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if state.global_step % self.interval(state) == 0 or state.global_step >= state.max_steps:
            self._measure(state, control)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: dict[str, float]
    ) -> None:
        """A figure that picks the best checkpoint is needed at every evaluation. That probe counts for no alert."""
        if not (best_by := drift_figure_in(args)):
            return
        self.attach_to_caller()
        metrics, (*_, last) = given["metrics"], probed_sets(self.trainer)
        if last and self.trainer.is_in_train and not any(key.endswith(f"_{last}_runtime") for key in metrics):
            return  # the trainer evaluates its sets one by one, and early stopping must see the figure once
        is_fresh = self.trainer.is_in_train and self._latest and self._last_step == state.global_step
        figures = _named(self._latest if is_fresh else self._figures(state, self._ratios(state)))
        metrics[f"eval_{best_by}"] = figures[best_by]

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

    def _ratios(self, state: TrainerState) -> NDArray:
        probe = self.probe(state)
        policy, reference = probe.policy(), probe.reference()
        ratios = policy - reference
        if state.global_step == 0:  # a precomputed reference was rounded in other batches, which is no fall
            ratios[np.isclose(policy, reference, rtol=1e-5, atol=0)] = 0
        return ratios

    def _figures(self, state: TrainerState, ratios: NDArray) -> dict[str, dict[str, float]]:
        """By set. The empty name has all together."""
        probe = self.probe(state)
        return {name: probe.metrics(ratios, rows) for name, rows in ({"": [*range(len(ratios))]} | probe.sets).items()}

    def _measure(self, state: TrainerState, control: TrainerControl) -> None:
        ratios = self._ratios(state)
        self._last_step, self._latest = state.global_step, self._figures(state, ratios)
        log_scalars(self.trainer, _named(self._latest))
        log_media(self.trainer, lambda: _media(self.probe(state), self.trainer.args.beta * ratios))
        for name, streak in self._streaks.items():
            change = self._latest[name]["drift/chosen_per_token"]
            streak.probes_below = streak.probes_below + 1 if change < self.threshold else 0
            if state.global_step and state.is_world_process_zero:
                moved = f"The chosen answers{name and f' of {printable(name)}'} have moved {change:+.2f} nats a token"
                print(f"{moved} by step {state.global_step}. The alert is for a stay below {self.threshold:g}.")
        self._judge(state, control, is_last=state.global_step >= state.max_steps)

    def _judge(self, state: TrainerState, control: TrainerControl, is_last: bool) -> None:
        for name, streak in self._streaks.items() if self._latest else ():
            if streak.probes_below >= (1 if is_last else self.patience) and not streak.alerted:
                streak.alerted = True
                self._alert(name, state, control, stop=self.stop and not is_last)
        sets = {name: asdict(streak) for name, streak in self._streaks.items()}
        overall = {key: max(each[key] for each in sets.values()) for key in asdict(_Streak())}
        progress = {"num_pairs": self.probe(state).num_pairs, "last_step": self._last_step, **overall}
        store(state, "drift", progress if "" in sets else progress | {"sets": sets})

    def _alert(self, name: str, state: TrainerState, control: TrainerControl, stop: bool) -> None:
        metrics = self._latest[name]
        message = (
            f"Reward drift at step {state.global_step}: the chosen responses{name and f' of `{name}`'} are losing "
            f"likelihood. {_key('drift/chosen_per_token', name)} is {metrics['drift/chosen_per_token']:.3g} and has "
            f"been below {self.threshold:g} for {self._streaks[name].probes_below} probe(s) in a row; "
            f"{metrics['drift/chosen_below_zero']:.0%} of chosen responses are less likely than under the reference. "
            f"{self._kind.remedy}"
        )
        raise_alert(self.trainer, control, f"Reward drift{name and f' in {name}'}", message, stop)


def drift_figure_in(args: TrainingArguments) -> str | None:
    best_by = (args.metric_for_best_model or "").removeprefix("eval_")
    return best_by if best_by.startswith("drift/") else None


def _media(probe: Probe, implicit: NDArray) -> dict[str, Media]:
    chosen = implicit[probe.with_chosen, 0]
    lowest = [probe.with_chosen[at] for at in np.argsort(chosen, kind="stable")[:TABLE_ROWS]]
    header = [*(f"{side}_reward" for side in probe.sides), "prompt", *probe.sides]
    return {
        "drift/chosen_histogram": Histogram(chosen[np.isfinite(chosen)].tolist()),
        "drift/most_fallen": Table("", header, [[*implicit[at].tolist(), *probe.texts(at)] for at in lowest]),
    }


def _named(by_set: dict[str, dict[str, float]]) -> dict[str, float]:
    return {_key(key, name): value for name, each in by_set.items() for key, value in each.items()}


def _key(key: str, set_name: str) -> str:
    return key.replace("/", f"/{set_name}/") if set_name else key
