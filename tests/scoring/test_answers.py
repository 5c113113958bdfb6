"""Scoring against a known distribution of short answers."""

import numpy as np
import pytest

from tests.support.data import shared_file
from tests.support.samples import as_samples
from tests.support.scoring import score, scorer_for
from trl_coverage.data.files import read_rows


def test_clusters_give_the_worked_curve():
    clusters = [
        {"count": 5, "answers": ["cat", "kitten"]},
        {"count": 3, "answers": ["dog"]},
        {"count": 2, "answers": ["eel"]},
    ]
    scores, _ = score({"prompt": "q", "clusters": clusters}, ["a cat"] * 4 + ["Kitten"] * 3 + ["dog", "rock", "sock"])
    assert (scores.figures["precision"], scores.figures["recall"]) == pytest.approx((0.8, 0.8))
    assert scores.curve[len(scores.curve) // 2] == pytest.approx(0.6)  # at lambda = 1
    assert scores.figures["ideal_recall"] == pytest.approx(sum(p * (1 - (1 - p) ** 10) for p in (0.5, 0.3, 0.2)))


def test_repeated_rows_are_the_distribution_of_answers():
    rows = [{"prompt": "q", "completion": text} for text in (" cat", "Cat.", " cat", " dog")]
    recalls = [
        score(rows, texts, kind="answers")[0].figures["recall"] for texts in (["cat", "dog"], ["cat"] * 2, ["x", "y"])
    ]
    assert recalls == [1, 0.75, 0]


def test_a_perfect_model_on_protoqa_scores_the_known_values():
    rows = [row for _, row in read_rows(shared_file("protoqa_test_clusters.jsonl"))]
    scorer, prompts = scorer_for(rows)
    ideal = [
        np.mean([scorer.score(p, as_samples([""] * n)).figures["ideal_f_8"] for p in prompts]) for n in (4, 16, 64)
    ]
    assert ideal == pytest.approx([0.56, 0.85, 0.96], abs=0.02)


def test_a_currency_may_be_left_out_of_a_reference_answer_or_a_sample():
    row = {"prompt": "q", "references": ["$5", "7"]}
    assert score(row, ["5", "$7", "€5", ""], kind="answers")[0].accepted.tolist() == [True, True, False, False]


def test_an_answer_that_two_clusters_list_goes_to_the_larger():
    clusters = [{"count": np.int64(3), "answers": ["cat", "pet"]}, {"count": 1, "answers": ["dog", "pet"]}]
    assert score({"prompt": "q", "clusters": clusters}, ["pet"])[0].figures["recall"] == 0.75
