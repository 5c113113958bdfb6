"""A sweep's variety, as sweep.json holds it."""

from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record


class Meaning(Record):
    count: int
    texts: list[str]  # some of its wordings, the commonest first


class Grouped(Record):
    """One block of a prompt's samples."""

    distinct: float  # the mean over all of its blocks
    meanings: list[Meaning]
    unsound: Meaning


class PromptVariety(Record):
    prompt: str
    before: Grouped | None
    after: Grouped


class PromptFigures(Record):
    prompt: str
    before: dict[str, float] | None
    after: dict[str, float]


class Variety(Record):
    verdict: str
    temperature: float | None  # of the verdict, the baseline and the prompts below
    sound: str  # what it means here
    worst: list[PromptVariety]  # those that lost most, or with no baseline those that have least
    prompts: list[PromptFigures]  # all, of both splits, in that order


class BaselineFigures(Record):
    """On the test split, as the sweep's own points are."""

    model: str
    temperature: float
    figures: dict[str, Estimate]
    change: dict[str, Estimate]  # the swept model less the baseline, paired


class VarietyFindings(Record):
    variety: Variety
    baseline: BaselineFigures | None

    @property
    def is_lost(self) -> bool | None:
        """None with no baseline, or where a single or greedy sample could not show it."""
        if self.baseline is None or not self.baseline.temperature or "top_share" not in self.baseline.figures:
            return None
        return self.baseline.change["distinct"].high < 0
