"""The alert for a model whose answers grow alike."""

import logging
from dataclasses import asdict, dataclass

from transformers import TrainerControl, TrainerState

from trl_coverage.compat.trainers import Trainer

from .alerts import raise_alert
from .precision_recall_settings import CoverageEvalSettings
from .stored_state import restore, store

logger = logging.getLogger(__name__)

LEAST_PEAK = 1.5


@dataclass
class _Course:
    """Of one evaluation set. It is held against its peak, since a base model may start with little that is sound."""

    peak: float = 0
    peak_step: int = 0
    latest: float = 0
    last_step: int = -1
    measured_below: int = 0
    alerted: bool = False


class CollapseAlert:
    """Its state is in the trainer's, and so in checkpoints."""

    def __init__(self, trainer: Trainer, settings: CoverageEvalSettings) -> None:
        self.trainer, self.settings = trainer, settings

    def on_resume(self, state: TrainerState, control: TrainerControl) -> None:
        if self.settings.coverage_collapse_stop and any(each.alerted for each in _courses(state).values()):
            control.should_training_stop = True
            if state.is_world_process_zero:
                logger.warning(
                    "The collapse alert has stopped this run. To train on, turn `coverage_collapse_stop` off."
                )

    def see(self, name: str, distinct: float, state: TrainerState, control: TrainerControl) -> None:
        courses = _courses(state)
        course = courses.setdefault(name, _Course())
        if course.last_step != state.global_step:
            course.latest, course.last_step = distinct, state.global_step
            if distinct > course.peak:
                course.peak, course.peak_step = distinct, state.global_step
            bar = 1 + self.settings.coverage_collapse_threshold * (course.peak - 1)  # one answer is no variety
            has_fallen = course.peak >= LEAST_PEAK and distinct < bar
            course.measured_below = course.measured_below + 1 if has_fallen else 0
        self._judge(courses, state, control, is_last=False)

    def on_last_measurement(self, state: TrainerState, control: TrainerControl) -> None:
        if courses := _courses(state):
            self._judge(courses, state, control, is_last=True)

    def _judge(self, courses: dict[str, _Course], state: TrainerState, control: TrainerControl, is_last: bool) -> None:
        patience = 1 if is_last else self.settings.coverage_collapse_patience
        for name, course in courses.items():
            if course.measured_below >= patience and not course.alerted:
                course.alerted = True
                message = (
                    f"Collapse at step {state.global_step}: eval_{name and f'{name}_'}distinct is {course.latest:.2g}, "
                    f"and was {course.peak:.2g} at step {course.peak_step}. Either the answers have grown alike, or "
                    "fewer are sound. Try an earlier checkpoint, fewer epochs or a lower learning rate."
                )
                stop = self.settings.coverage_collapse_stop and not is_last
                raise_alert(self.trainer, control, f"Collapse{name and f' in {name}'}", message, stop)
        store(state, "collapse", {"sets": {name: asdict(course) for name, course in courses.items()}})


def _courses(state: TrainerState) -> dict[str, _Course]:
    return {name: _Course(**values) for name, values in restore(state, "collapse").get("sets", {}).items()}
