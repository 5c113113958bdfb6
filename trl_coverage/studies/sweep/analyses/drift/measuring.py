"""Reading held-out pairs with the swept model and with its start."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.intervals import Estimate, jackknife
from trl_coverage.data.prompts import Prompt
from trl_coverage.sampling.prompting import in_format
from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.variants import Variant
from trl_coverage.studies.sweep.analyses.search.kept_gain import RANKING, Scored, held_out_of, loss_of
from trl_coverage.studies.sweep.analyses.search.models import START, Models

from .result import Drift

NO_DRIFT = (
    "How far the chosen answers fell was not measured. That needs a local model, `variety`, and a baseline with the "
    "same vocabulary, which `baseline_model` can name; and two pairs or more that differ only in their last turn."
)


def has_pairs(prompts: Sequence[Prompt]) -> bool:
    """Two, since one gives no interval."""
    return sum(len(each.pairs()) for each in prompts) > 1


def measure_drift(models: Models, prompts: Sequence[Prompt], drawn: Provenance) -> Drift | None:
    """Every rank must call this."""
    held_out = held_out_of([in_format(each, drawn.prompt_format) for each in prompts])
    if held_out is None or not models.start_has_the_same_tokens:
        return None
    before, after = (models.likelihoods(each, held_out, drawn) for each in (START, Variant()))
    return drift_between(before, after, drawn.params.max_new_tokens)


def drift_between(before: Scored, after: Scored, most_tokens: int) -> Drift:
    # For each prompt: [pairs, chosen and rejected, change and length]
    changes = [
        (np.array(new) - np.array(old) * [1, 0]).reshape(-1, 2, 2) for old, new in zip(before, after, strict=True)
    ]
    units = np.array([each.sum(axis=0) for each in changes]) if len(changes) > 1 else changes[0]
    return Drift(
        num_pairs=sum(map(len, changes)),
        most_tokens=most_tokens,
        chosen=_per_token(units[:, 0]),
        rejected=_per_token(units[:, 1]),
        ranked_before=1 - loss_of(RANKING, before),
        ranked_after=1 - loss_of(RANKING, after),
    )


def _per_token(units: NDArray) -> Estimate:
    _, low, high = jackknife(units, lambda mean: mean[0] / mean[1])
    change, tokens = units.sum(axis=0)
    return Estimate(float(change / tokens), float(low), float(high))
