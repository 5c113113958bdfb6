"""How many samples may be asked for."""

import math
from collections.abc import Collection, Iterator, Sequence
from numbers import Integral, Real

from trl_coverage.core.keys import count_problems, is_number
from trl_coverage.core.limits import MOST_SAMPLES, MOST_SAMPLES_IN_ALL, MOST_TEMPERATURES


def grid_problems(temperatures: Sequence[float], num_samples: int) -> Iterator[str]:
    if isinstance(temperatures, str) or not isinstance(temperatures, Collection):
        yield f"`temperatures` must be a list of numbers; got {temperatures!r}."
    elif len(temperatures) > MOST_TEMPERATURES:
        yield f"There are {len(temperatures):,} temperatures, and the limit is {MOST_TEMPERATURES}."
    elif not len(temperatures) or not all(is_number(each, Real) and 0 <= each < math.inf for each in temperatures):
        yield f"`temperatures` must be one or more numbers, each at least 0; got {list(temperatures)}."
    elif len(set(temperatures)) < len(temperatures):
        yield f"`temperatures` has a value twice: {list(temperatures)}."
    if not is_number(num_samples, Integral):
        yield from count_problems("num_samples", num_samples)
    elif not 1 <= num_samples <= MOST_SAMPLES:
        yield f"`num_samples` must be at least 1, and at most {MOST_SAMPLES:,}; got {num_samples}."


def total_problems(samples: int) -> Iterator[str]:
    if samples > MOST_SAMPLES_IN_ALL:
        yield f"That is {samples:,} samples in all, and the limit is {MOST_SAMPLES_IN_ALL:,}. Use fewer prompts."
