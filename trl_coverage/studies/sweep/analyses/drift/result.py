"""A sweep's drift, as sweep.json holds it."""

from trl_coverage.core.drift import DRIFT_THRESHOLD
from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record


class Drift(Record):
    """Of the swept model from its baseline, on the pairs of both splits."""

    num_pairs: int
    most_tokens: int  # of an answer that were read
    chosen: Estimate  # the change in log-probability, in nats a token
    rejected: Estimate
    ranked_before: float  # the share of pairs whose chosen answer is likelier a token
    ranked_after: float

    @property
    def has_fallen(self) -> bool:
        return self.chosen.value < DRIFT_THRESHOLD
