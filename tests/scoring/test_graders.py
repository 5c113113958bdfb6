"""Verdicts on options, lists of guesses and reasoning, as a person would give them."""

import pytest

from benchmarks.graders import agreement, halves
from tests.support.data import shared_file
from tests.support.scoring import score
from trl_coverage.scoring.clusters import cluster_answers
from trl_coverage.scoring.graders import GRADERS, grade


@pytest.mark.parametrize(
    ("answer", "alias", "verdict"),
    [
        ("It was in 1969.", "1969", True),
        ("Armstrong", "Neil Armstrong", True),
        ("Armstrong, Neil", "Neil Armstrong", True),
        ("the moon", "the moon", True),
        ("the", "the Eagle", False),
        ("the moon", "a moon rocket", False),
        ("19", "1969", False),
        ("-3", "3", False),
        ("", "1969", False),
    ],
)
def test_the_overlap_grader(answer, alias, verdict):
    assert grade([("Who landed on the moon?", answer, ["other", alias])], "overlap") == [verdict]


@pytest.mark.parametrize(
    ("question", "alias", "right", "wrong"),
    [
        ("What is the capital of Mexico?", "Mexico City", "It is Mexico City", "Kansas City"),
        ("Which vitamin is in carrots?", "Vitamin A", "They have vitamin A.", "Vitamin C"),
        ("Which is larger, Jupiter or Mars?", "Jupiter", "Jupiter.", "Mars is larger than Jupiter"),
        ("What is 6 - 3?", "3", "3", "6 - 3 = 4"),
    ],
)
def test_words_of_the_question_never_make_a_wrong_answer_right(question, alias, right, wrong):
    assert grade([(question, right, [alias]), (question, wrong, [alias])], "overlap") == [True, False]


def test_the_default_grader_agrees_with_people_on_questions_it_was_not_chosen_on():
    rows = halves(shared_file("nq301_judgments.jsonl"))["test"]
    (ours, false_accepts, _), exact = agreement(rows, "overlap")[:, 0], agreement(rows, "exact_match")[0, 0]
    assert ours > exact + 0.1 and false_accepts < 0.1


@pytest.mark.parametrize("letter", "ABD")
@pytest.mark.parametrize("question", ["Which?", "Which? A) Paris B) Lyon C) Nice D) Metz"])
def test_every_option_letter_is_graded_alike(letter, question):
    right = ["{}", "({})", "{}) Paris", "{}. Vitamin E", "The answer is {}.", "{} is a good guess", "I think {} fits"]
    wrong = ["C", "C is a good guess", "A good guess is C", "{} or C", "C, {}", "A B C D", "{}) Paris C) Nice", "{}/C"]
    verdicts = grade([(question, text.format(letter), [letter]) for text in right + wrong], "overlap")
    assert [text for text, verdict in zip(right + wrong, verdicts, strict=True) if verdict] == right


@pytest.mark.parametrize("grader", GRADERS)
@pytest.mark.parametrize(
    ("answer", "alias"),
    [
        ("A, B, C, D", "B"),
        ("Paris or Lyon", "Paris"),
        ("Either Lyon or Paris", "Paris"),
        ("It could be Paris, or maybe it is Lyon", "Paris"),
        ("Lyon, Paris, Nice", "Paris"),
        ("Paris and Lyon", "Paris"),
        ("Paris/Lyon", "Paris"),
        ("A) Lyon B) Paris C) Nice", "Paris"),
        ("1968, 1969", "1969"),
        ("1 2 3 4", "3"),
        ("Kansas City or Mexico City", "Mexico City"),
        ("Kansas City, Mexico City, Quebec City", "Mexico City"),
        ("yes or no", "yes"),
        ("My best guesses would be Paris, Lyon, Nice", "Paris"),
        ("1. Lyon\n2. Paris\n3. Nice", "Paris"),
    ],
)
def test_a_list_of_guesses_is_wrong_even_for_an_nli_model_that_agrees_to_anything(grader, answer, alias):
    assert grade([("Which?", answer, [alias])], grader, lambda claims: [True] * len(claims)) == [False]


@pytest.mark.parametrize(
    ("answer", "alias"),
    [
        ("Paris, France", "Paris"),
        ("Art Carney for Harry and Tonto", "Art Carney"),
        ("July 20, 1969", "1969"),
        ("blue, white and red", "red, white and blue"),
        ("It is Trinidad and Tobago", "Trinidad and Tobago"),
        ("The line is to be or not to be", "To be or not to be"),
        ("It costs $1,200.", "1200"),
    ],
)
def test_one_answer_in_several_parts_is_no_list(answer, alias):
    assert grade([("Which?", answer, [alias])], "overlap") == [True]


THOUGHTS = ["<think>Lyon?</think> Paris", "Paris?</think> Lyon", "<think>Paris", "[THINK]Nice[/THINK]Paris"]


def test_only_what_follows_reasoning_is_scored_graded_and_clustered():
    gold, expected = "<think>Not Lyon.</think>Paris", [True, False, False, True]
    assert score({"prompt": "q", "answers": [gold]}, THOUGHTS)[0].accepted.tolist() == expected
    assert (
        score({"prompt": "q", "references": [gold, "<think>"]}, THOUGHTS, kind="answers")[0].accepted.tolist()
        == expected
    )
    assert grade([("Which?", text, [gold]) for text in THOUGHTS], "overlap") == expected
    asked = []
    assert cluster_answers([("?", THOUGHTS)], lambda claims: asked.extend(claims) or [False] * len(claims)) == [
        [0, 1, 2, 0]
    ]
    assert asked == [("?", "Lyon", "Paris")]
