"""The answer to "did my fine-tune lose variety?", in a sentence."""

from collections.abc import Sequence
from typing import NamedTuple

from trl_coverage.core.intervals import Estimate

from .result import BaselineFigures

MOSTLY_SOUND = 0.9


class Setting(NamedTuple):
    temperature: float | None
    distinct: Estimate  # this and `sound` are of the test split
    sound: float
    selection_distinct: float
    selection_sound: float


def verdict(settings: Sequence[Setting], at: int, budget: int, baseline: BaselineFigures | None) -> str:
    now = settings[at]
    if budget < 2 or now.temperature == 0:
        cause = "Greedy decoding" if now.temperature == 0 else "`num_samples` of 1"
        return f"{cause} cannot show variety. {now.sound:.0%} of the samples are sound."
    found = f"{now.distinct.value:.1f}"
    bounds = f"[{now.distinct.low:.1f}, {now.distinct.high:.1f}]"
    place = "" if now.temperature is None else f"At T = {now.temperature:g}: "
    if baseline is None:
        return f"{place}{found} different answers in {budget} {bounds}, and {now.sound:.0%} are sound{_best(settings)}."
    before, change = baseline.figures["distinct"].value, baseline.change["distinct"]
    opening = f"{place}{before:.1f} different answers in {budget} before, {found} after {bounds}"
    if change.low > 0:
        return f"{opening}, a gain; {baseline.figures['sound'].value:.0%} were sound, and {now.sound:.0%} are."
    if change.high >= 0:
        return f"{opening}, which is within noise{_best(settings)}."
    return f"{opening}{_best(settings, lost=before)}."


def _best(settings: Sequence[Setting], lost: float | None = None) -> str:
    """A temperature that is named was chosen on the selection split."""
    if len(settings) < 2:
        return ""
    usable = [each for each in settings if each.selection_sound >= MOSTLY_SOUND]
    if not usable:
        return f"; at no temperature are {MOSTLY_SOUND:.0%} sound"
    most, chosen = max(each.distinct.value for each in usable), max(usable, key=lambda each: each.selection_distinct)
    if lost is not None and most < lost:
        return f"; no temperature brings it back above {most:.1f} while {MOSTLY_SOUND:.0%} stay sound"
    best = f"T = {chosen.temperature:g}, with {chosen.distinct.value:.1f}"
    return f"; the best that keeps {MOSTLY_SOUND:.0%} sound is {best}"
