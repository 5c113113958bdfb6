"""The probe of a KTO run, whose responses come singly. The desirable ones count as chosen."""

from datasets import Dataset
from numpy.typing import NDArray

from trl_coverage.compat.kto_trainer import policy_log_probs, reference_log_probs
from trl_coverage.compat.types import Data
from trl_coverage.data.prompts import MOST_STREAMED_ROWS
from trl_coverage.data.types import Row
from trl_coverage.errors import SetupError

from .drift import OF_RESPONSES, response_metrics
from .probe import Probe


class UnpairedProbe(Probe):
    """Its arrays have one column."""

    sides = ("completion",)
    figures = OF_RESPONSES
    remedy = "Try a lower learning rate, or a higher beta or `desirable_weight`."
    policy_log_probs = staticmethod(policy_log_probs)
    reference_log_probs = staticmethod(reference_log_probs)

    def draw(self, dataset: Data, count: int) -> list[Row]:
        """Up to `count` of each kind."""
        data = dataset if isinstance(dataset, Dataset) else Dataset.from_list([*dataset.take(MOST_STREAMED_ROWS)])
        labels, draw = [*map(bool, data["label"])], super().draw
        if not any(labels):
            raise SetupError("Measuring drift needs desirable completions, and a set has none with a true `label`.")
        kinds = (data.select([at for at, label in enumerate(labels) if label is kind]) for kind in {*labels})
        return [row for each in kinds for row in draw(each, count)]

    def metrics(self, ratios: NDArray, places: list[int]) -> dict[str, float]:
        chosen, rejected = ([at for at in places if bool(self.rows[at]["label"]) is kind] for kind in (True, False))
        return response_metrics(ratios[chosen, 0], ratios[rejected, 0], self.lengths[chosen, 0], self.trainer.args.beta)

    @property
    def with_chosen(self) -> list[int]:
        return [at for at, row in enumerate(self.rows) if row["label"]]
