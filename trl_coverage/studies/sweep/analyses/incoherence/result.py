"""The incoherence signal, as sweep.json holds it."""

from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record


class SignalPoint(Record):
    temperature: float
    num_responses: int
    median_signal: float
    figures: dict[str, Estimate]
    means: dict[str, float]


class BadSample(Record):
    prompt: str
    temperature: float
    text: str
    width_90_pre_p10: float
    leakage: float


class Ratings(Record):
    num_prompts: int
    spearman: dict[str, Estimate]


class Incoherence(Record):
    reshape_top_k: int | None
    num_prompts: int
    threshold: float
    flagged_share: float
    falls_apart_at: float | None
    verdict: str
    points: list[SignalPoint]
    worst: list[BadSample]
    ratings: Ratings | None
