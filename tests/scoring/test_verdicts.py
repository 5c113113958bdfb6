"""Verdicts on numbers, options, lists of guesses and reasoning, as a person would give them."""

import pytest

from trl_coverage.scoring.clusters import cluster_answers
from trl_coverage.scoring.graders import GRADERS, grade
from trl_coverage.scoring.verifiers import exact_match, math_match

from .test_scoring import score

EQUAL = [
    ("7.5", "7.50", "15/2", "7 1/2", "7½", "+7.5", "0.75e1", "$7.50", "**7.5**", "750%", "$7.5$"),
    (
        "1200",
        "1,200",
        "$1,200",
        "$1,200.00",
        r"\$1,200",
        "1.2e3",
        "1.2 \u00d7 10³",
        "1.2 thousand",
        "1\u202f200",
        "1200$",
    ),
    ("0.5", ".5", "1/2", "2 / 4", "½", "50%", "50 %", "50 percent", r"\frac{1}{2}", "5E-1"),
    ("1000", "10³", "10^3", "10^{3}", "1e3", "1,000."),
    ("-5", "\u22125", "-5.0", "-$5", "$-5"),
    ("1/3", "2/6", "⅓"),
    ("21", "twenty-one", "Twenty one"),
    ("[0,1)", "[0, 1)", "[0.0, 1.00)"),
    ("[1,100]", "[1, 100]"),
    ("5 kg", "5kg", "5.0 KG"),
    ("It is 7.50", "it is 7.5"),
    ("1990-1995", "1990\u20131995", "1990 - 1995"),
    ("A", "(A)", "A.", "a)", "**A**"),
    ("cat", "A cat", '"The cat"'),
]
DIFFERENT = [
    ("103", "10³", "10^-3", "10.3", "1/03", "10 3", "1,03", "10₃"),
    ("[0,1)", "(0,1]", "(0,1)", "[0,1]", "0,1"),
    ("1½", "11/2", "1/2"),
    ("5", "-5", "5%", "5 kg", "5 g", "<5", ">5", "05", "5 million"),
    ("$5", "€5", "-$5"),
    ("Python 3.1", "Python 3.10"),
    ("1.1.0", "1.10.0", "1.1", "v1.1", "v1.10"),
    ("1/2/2020", "2/4/2020", "12/2020", "2020-01-02", "2020-02-01"),
    ("3:30", "3:3", "330", "3.30"),
    ("(1+2)*3", "1+2*3", "1+23"),
    (r"\frac{1}{23}", r"\frac{12}{3}"),
    ("0.33", "1/3"),
    ("12345678901234567890", "12345678901234567891"),
    *(("B", "or B", text) for text in ("A, B", "A B", "A or B", "A/B")),
    *(("Paris", "B) Paris", text) for text in ("A) Paris", "A. Paris", "(A) Paris", "A: Paris", "A - Paris")),
]


@pytest.mark.parametrize("texts", EQUAL, ids=lambda texts: texts[0])
def test_spellings_of_one_answer_match(texts):
    assert [text for text in texts if exact_match([text, texts[0]], [[texts[0]], [text]]) != [1, 1]] == []


@pytest.mark.parametrize("texts", DIFFERENT, ids=lambda texts: texts[0])
def test_different_answers_do_not(texts):
    assert [(one, other) for one in texts for other in texts if one != other and exact_match([one], [[other]])[0]] == []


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


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("4.5e33", r"\boxed{4.5 \times 10^{33}}", r"\boxed{4.5}"),
        ("1E-3", "The answer is 1e-3.", "The answer is 1."),
        ("1000", r"\boxed{10³}", r"\boxed{10}"),
        (r"\$7.25", r"\boxed{\$7.25}", r"\boxed{7}"),
        ("$1,200", r"\boxed{1200}", r"\boxed{200}"),
        (r"1,\!000", "So 1000", "So 1"),
        (r"\(\frac{1}{2}\)", "0.5", "2"),
        (r"25\%", r"\boxed{25\%}", r"\boxed{26\%}"),
        ("[0,1)", r"\boxed{[0, 1)}", r"\boxed{(0,1]}"),
        ("3", r"\boxed{3}, that is \boxed{3.0}", r"\boxed{1} \boxed{2} \boxed{3}"),
        ("3", r"\boxed{2}. Wait, it is \boxed{3}", "It may be \\boxed{2}.\nIt may just as well be \\boxed{3}."),
        ("3", "The answer is 3.", "The answer is 2 or 3."),
        ("1, 2", r"\boxed{2} and \boxed{1}", r"\boxed{1}, \boxed{2}, \boxed{3}"),
        (r"<think>\boxed{2}</think>It is \boxed{3}", r"\boxed{2}</think> It is 3.", r"<think>\boxed{3}"),
    ],
)
def test_the_math_verifier(gold, right, wrong):
    assert math_match([right, wrong], [[gold]] * 2) == [1, 0]


THOUGHTS = ["<think>Lyon?</think> Paris", "Paris?</think> Lyon", "<think>Paris", "[THINK]Nice[/THINK]Paris"]


def test_only_what_follows_reasoning_is_scored_graded_and_clustered():
    gold, expected = "<think>Not Lyon.</think>Paris", [True, False, False, True]
    assert score({"prompt": "q", "answers": [gold]}, THOUGHTS)[0]["accepted"] == expected
    assert score({"prompt": "q", "references": [gold, "<think>"]}, THOUGHTS, kind="answers")[0]["accepted"] == expected
    assert grade([("Which?", text, [gold]) for text in THOUGHTS], "overlap") == expected
    asked = []
    assert cluster_answers([("?", THOUGHTS)], lambda claims: asked.extend(claims) or [False] * len(claims)) == [
        [0, 1, 2, 0]
    ]
    assert asked == [("?", "Lyon", "Paris")]


def test_a_currency_may_be_left_out_of_a_reference_answer_or_a_sample():
    row = {"prompt": "q", "references": ["$5", "7"]}
    assert score(row, ["5", "$7", "€5", ""], kind="answers")[0]["accepted"] == [True, True, False, False]
