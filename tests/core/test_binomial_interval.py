"""The binomial interval against SciPy's."""

import pytest
from scipy import stats

from trl_coverage.core.intervals import binomial_interval


@pytest.mark.parametrize("successes", [0, 3, 20])
def test_binomial_interval_equals_scipys(successes):
    ours, theirs = binomial_interval(successes / 20, 20), stats.binomtest(successes, 20).proportion_ci()
    assert (ours.low, ours.high) == pytest.approx(theirs)
