"""A sweep's precision and recall, as sweep.json holds them."""

from typing import Literal, NamedTuple

from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record

FIXED_FIGURES = ("human_", "ideal_")  # no temperature moves these


class Axes(NamedTuple):
    """The figures that a frontier trades, by the role that each plays."""

    precision: str = "precision"
    recall: str = "recall"

    def scale(self, budget: int) -> int:
        """What turns the second figure, as a share, into the amount that is reported."""
        return budget if self == BY_VARIETY else 1


BY_REFERENCES, BY_VARIETY = Axes(), Axes("sound", "distinct")


class Curve(Record):
    precision: list[float]
    recall: list[float]
    low: list[float]
    high: list[float]


class Point(Record):
    temperature: float | None  # samples made elsewhere may come without one, and are then the only point
    figures: dict[str, Estimate]
    curve: Curve | None

    @property
    def label(self) -> str:
        return "unknown" if self.temperature is None else f"{self.temperature:g}"


class Scoring(Record):
    kind: str
    precision: str  # what each means here
    recall: str


class PromptCounts(Record):
    selection: int
    test: int
    left_out: int


class Means(Record):
    precision: list[float]  # [T]
    recall: list[float]


class Units(Record):
    ids: list[str] | list[int]  # of prompts or of blocks
    precision: list[list[float]]  # [units, T]
    recall: list[list[float]]


class Example(Record):
    prompt: str
    temperature: float | None
    texts: list[str]
    accepted: list[bool] | None


class Frontier(Record):
    scoring: Scoring
    budget: int
    unit: Literal["prompt", "block"]
    num_prompts: PromptCounts
    num_blocks: int
    comparison_key: str  # equal for two sweeps whose figures measure the same thing
    min_precision: float
    recall_ceiling: float | None
    recommended_temperature: float | None
    selection: Means
    points: list[Point]  # this and the units are of the test split
    units: Units
    examples: list[Example]
    by_variety: bool = False  # then `scoring`, `selection` and `units` hold `sound`, and `distinct` over the budget

    @property
    def axes(self) -> Axes:
        return BY_VARIETY if self.by_variety else BY_REFERENCES

    @property
    def floor_on_axis(self) -> float:
        """0 where the frontier is of `sound`, and the floor is on precision itself."""
        return 0 if self.by_variety and "precision" in self.points[0].figures else self.min_precision

    @property
    def knows_temperature(self) -> bool:
        return self.points[0].temperature is not None

    @property
    def recommended(self) -> Point | None:
        chosen = self.recommended_temperature
        return next((point for point in self.points if chosen is not None and point.temperature == chosen), None)

    @property
    def headline(self) -> Point | None:
        """The point that stands for the sweep, if one does."""
        return self.recommended if self.knows_temperature else self.points[0]

    @property
    def blocks_in_all(self) -> int:
        return 2 * self.num_blocks if self.unit == "block" else 1
