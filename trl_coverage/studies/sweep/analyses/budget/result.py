"""The best temperature by budget, as sweep.json holds it."""

from typing import Literal

from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record


class PassAtK(Record):
    value: list[list[float]]  # [T, n]
    low: list[list[float]]
    high: list[list[float]]


class Best(Record):
    k: int
    temperature: float
    tied: list[float]


class Kernel(Record):
    k: int
    mode: float
    low: float
    high: float
    harder: float  # these three are shares of the tasks
    within: float
    easier: float


class Slope(Record):
    temperature: float
    value: float
    low: float
    high: float


class Response(Slope):
    band: list[float]


class NormalisedSlope(Slope):
    k: int


class VerdictsByTemperature(Record):
    temperatures: list[float]
    response: list[str]
    nested_slopes: list[str]
    shape: list[str]


class Conditions(Record):
    slopes_from: Literal["neighbours", "score"]
    num_tasks: int
    verdict: str
    verdicts: dict[str, str]
    by_temperature: VerdictsByTemperature
    response: list[Response]
    normalised_slopes: list[NormalisedSlope]


class MixedPair(Record):
    temperatures: list[float]
    verdict: str


class Schedule(Record):
    k: int
    samples: list[int]  # [T]
    proven_best: bool
    pass_at_k: float
    gain: Estimate | None
    pair: MixedPair | None


class BesideTurn(Record):
    k: int
    ours: float
    ours_gives_up: Estimate | None
    turn_gives_up: Estimate | None


class Turn(Record):
    temperature: float
    nearest: float
    entropies: list[float]
    rows: list[BesideTurn]


class NoTurn(Record):
    unavailable: str


class ByBudget(Record):
    """`pass_at_k` and `best` cover every k. The rest is for the `budgets` alone."""

    temperatures: list[float]
    budgets: list[int]
    pass_at_k: PassAtK
    best: list[Best]
    kernel: list[Kernel]
    conditions: Conditions
    schedules: list[Schedule]
    turn: Turn | NoTurn
