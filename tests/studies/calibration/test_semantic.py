"""Confidence in a meaning, against worked values."""

import numpy as np
import pytest

from trl_coverage.metrics import (
    semantic_confidence,
    semantic_entropy,
)
from trl_coverage.studies.calibration.semantic import MEASURES, ranked_answers

SCORES, CLUSTERS = np.log([0.8, 0.6, 0.6, 0.5, 0.4, 0.9]), [0, 0, 0, 1, 1, 2]


WORKED = {
    "e_sc": [0.500000, 0.333333, 0.166667],
    "l_sc": [0.526316, 0.236842, 0.236842],
    "ml_sc": [0.330579, 0.223140, 0.446281],
    "b_sc": [0.399261, 0.184843, 0.415896],
    "t_sc": [0.434895, 0.093213, 0.471892],
    "ic_sc": [0.332273, 0.223495, 0.444233],
    "g_sc": [0.466242, 0.259023, 0.274735],
}


@pytest.mark.parametrize("measure", MEASURES)
def test_worked_confidences(measure):
    assert semantic_confidence(SCORES, CLUSTERS, measure, 0.5) == pytest.approx(WORKED[measure], abs=1e-6)
    renamed = semantic_confidence(SCORES[::-1], [-1, 7, 7, 3, 3, 3], measure, 0.5)
    assert renamed == pytest.approx(np.array(WORKED[measure])[[2, 0, 1]], abs=1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_scores_that_would_underflow(measure):
    assert semantic_confidence([-900.0] * 40, [0, 1] * 20, measure, 0.5) == pytest.approx([0.5, 0.5])


def test_the_answer_is_the_top_clusters_likeliest_member():
    assert [at for at, _ in ranked_answers(SCORES, CLUSTERS, "e_sc", 1)] == [0, 3, 5]
    assert [at for at, _ in ranked_answers(SCORES, CLUSTERS, "ml_sc", 1)] == [5, 0, 3]
    assert ranked_answers([-2, -1], [0, 1], "e_sc", 1) == [(1, 0.5), (0, 0.5)]
    assert semantic_entropy([0.5, 0.25, 0.25, 0]) == pytest.approx(1.5 * np.log(2))


@pytest.mark.parametrize("bad", [([], []), ([-1], [0, 1]), ([np.nan], [0]), ([-1], [0], "sc"), ([-1], [0], "t_sc", 0)])
def test_bad_answers_are_refused(bad):
    with pytest.raises(ValueError):
        semantic_confidence(*bad)
