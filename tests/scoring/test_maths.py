"""The `math` verifier."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.data import shared_file
from tests.support.samples import as_samples
from tests.support.scoring import score
from trl_coverage.data.files import read_rows
from trl_coverage.data.prompts import gather_prompts
from trl_coverage.scoring.choose import choose_scorer
from trl_coverage.scoring.verifiers import math_match


def test_math_answers():
    texts = ["so it is $\\boxed{\\frac{1}{2}}$", "The answer is 0.5", "A: 2", "__import__('os').mkdir('ran')"]
    assert score({"prompt": "q", "solution": "1/2"}, texts)[0].accepted.tolist() == [True, True, False, False]
    assert (
        score({"prompt": "q", "answer": "2 * $500 is $1000\n#### 1,000"}, ["It costs $1000."])[0].figures["precision"]
        == 1
    )
    assert not Path("ran").exists()


def test_the_math_verifier_agrees_with_gsm8ks_labels():
    prompts = gather_prompts(read_rows(shared_file("gsm8k_solutions.jsonl")))
    scorer, agreed = choose_scorer(prompts, None, "math", 1, ""), []
    for prompt in prompts:
        (row,) = prompt.rows
        accepted = scorer.score(prompt, as_samples(row["samples"])).accepted.tolist()
        agreed += [ours == theirs for ours, theirs in zip(accepted, row["correct"], strict=True)]
    print(f"agreed on {sum(agreed)} of {len(agreed)}")
    assert len(agreed) == 2400 and np.mean(agreed) > 0.995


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
