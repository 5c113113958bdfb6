"""What `compare` found, as comparison.json holds it."""

from typing import Literal

from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record, RecordFile
from trl_coverage.core.storage import Format
from trl_coverage.studies.origin import Origin
from trl_coverage.studies.sweep.settings import Settings

Verdict = Literal["better", "worse", "cannot tell"]


class SeedResult(Record):
    seed: int
    settings: Settings | None  # where its search saw most recall; None if it recommends nothing
    precision: float  # there, on the test split
    recall: float
    by_references: float | None = None  # the precision there, where the two above are `sound` and `distinct`
    logged: dict[str, float]  # for DPO: accuracy and drift at the end of training


class VariantResult(Record):
    name: str
    seeds: list[SeedResult]


class Difference(Record):
    """Of one variant from the first, in recall at one precision. By variety: in `distinct`, at one `sound`."""

    name: str
    precision: float
    first: float
    own: float
    difference: Estimate | None  # None with one seed
    seeds_needed: int | None  # for a verdict, if the difference is what it seems and nothing else grows
    units_needed: int | None  # held-out prompts in all, or blocks


class Comparison(Record):
    key: str
    verdicts: dict[str, Verdict]
    by_variety: bool
    unit: Literal["prompt", "block"]
    num_units: int  # of the test split
    variants: list[VariantResult]
    differences: list[Difference]
    notes: list[str]
    origin: Origin | None = None


COMPARISON_FILE = RecordFile("comparison.json", Format("trl_coverage.comparison", 1), Comparison)
