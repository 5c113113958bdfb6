"""Which spellings are one answer."""

import pytest

from trl_coverage.scoring.normalise import normalise
from trl_coverage.scoring.verifiers import exact_match


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (" The U.S.!", "us", True),
        ("1,000", "1000.", True),
        ("well-known", "Well known", True),
        ("A.", "a", True),
        ("A", "the", False),
        ("18.0", "18", True),
        ("- cat", "cat", True),
        ("-5", "5", False),
        ("-.5", ".5", False),
        ("-x", "x", False),
        ("A-", "A", False),
        ("1.05", "15", False),
        ("3.5", "35", False),
        (".5", "5", False),
        ("1*23=23", "12*3=23", False),
        ("C#", "C", False),
        ("vitamin A", "vitamin", False),
        ("?", "", False),
    ],
)
def test_normalising(first, second, same):
    assert (normalise(first) == normalise(second)) == same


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
