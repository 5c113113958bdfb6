"""Confidence in a meaning, against worked values."""

import numpy as np
import pytest

from trl_coverage.metrics import (
    semantic_confidence,
    semantic_entropy,
)
from trl_coverage.sampling.types import Sample
from trl_coverage.studies.calibration.rules import Rule
from trl_coverage.studies.calibration.semantic import MEASURES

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


def ranked(measure, scores, clusters):
    """Sample n has n + 1 tokens, so that only their mean log-probability gives `scores`."""
    samples = [
        Sample(
            temperature=1, sample_index=n, text=f"<think>?</think> {n}", token_ids=[0] * (n + 1), logprob=s * (n + 1)
        )
        for n, s in enumerate(scores)
    ]
    return {each.answer: each.confidence for each in Rule(measure).rank(samples, clusters)}


def test_the_answer_is_the_top_clusters_likeliest_member():
    assert list(ranked("e_sc", SCORES, CLUSTERS)) == ["0", "3", "5"]
    assert list(ranked("e_sc", SCORES[::-1], CLUSTERS[::-1])) == ["5", "2", "0"]
    by_mean = ranked("ml_sc", SCORES, CLUSTERS)
    assert list(by_mean) == ["5", "0", "3"]
    assert [by_mean[each] for each in "035"] == pytest.approx(WORKED["ml_sc"], abs=1e-6)
    assert [*ranked("e_sc", [-2, -1], [0, 1]).items()] == [("1", 0.5), ("0", 0.5)]
    assert semantic_entropy([0.5, 0.25, 0.25, 0]) == pytest.approx(1.5 * np.log(2))


@pytest.mark.parametrize("bad", [([], []), ([-1], [0, 1]), ([np.nan], [0]), ([-1], [0], "sc"), ([-1], [0], "t_sc", 0)])
def test_bad_answers_are_refused(bad):
    with pytest.raises(ValueError):
        semantic_confidence(*bad)
