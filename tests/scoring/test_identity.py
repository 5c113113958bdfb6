"""Sweeps compare if their verifiers do the same, whatever these are called."""

import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from trl.rewards import get_soft_overlong_punishment

from tests.support.scoring import score
from trl_coverage import SweepConfig
from trl_coverage.data.prompts import held_out_prompts
from trl_coverage.studies.sweep.scoring import scorer_for


def settings(verifier, **columns):
    prompts = held_out_prompts([{"prompt": "q", **columns}])
    scorer = scorer_for(SweepConfig(samples_file="unused", verifier=verifier), prompts)
    scorer.usable(prompts)
    return scorer.settings


def short(completions, limit, **_):
    return [len(text) < limit for text in completions]


class Short:
    def __init__(self, limit):
        self.limit, self.lock = np.array([limit]), threading.Lock()

    def __call__(self, completions, **_):
        return short(completions, self.limit[0])


def matching(limit):
    pattern = re.compile(f".{{,{limit}}}")
    return lambda completions, **_: [bool(pattern.fullmatch(text)) for text in completions]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: partial(short, limit=n),
        lambda n: lambda completions, **_: short(completions, n),
        lambda n: lambda completions, limit=n, **_: short(completions, limit),
        lambda n: Short(n).__call__,
        lambda n: get_soft_overlong_punishment(n, 1),
        Short,
        matching,
    ],
)
def test_the_values_that_a_verifier_holds_count(make):
    assert settings(make(20)) == settings(make(20)) != settings(make(30))


def test_two_lambdas_on_one_line_differ_and_so_do_the_columns_that_one_reads():
    assert settings(lambda completions, **_: [1]) != settings(lambda completions, **_: [0])
    assert settings(short, limit=2, other=1) == settings(short, limit=2, other=2) != settings(short, limit=3)


CHECK = """
from pathlib import Path
{top}
HERE = Path(__file__).parent
def check(completions, **_):
    {inside}
    return [len(text) < {limit} and text not in {{"b", "c", "d"}} for text in completions]
"""


@pytest.mark.parametrize(
    "parts",
    [
        {"top": "import limits_of_mine", "inside": "", "limit": "limits_of_mine.most()"},
        {"top": "from limits_of_mine import most", "inside": "", "limit": "most()"},
        {"top": "", "inside": "from limits_of_mine import most", "limit": "most()"},
        {"top": "", "inside": "", "limit": "int((HERE / 'limit.txt').read_text())"},
    ],
)
def test_an_edited_helper_counts_and_takes_effect_but_a_move_or_a_comment_does_not(parts):
    def write(limit):
        Path("first/limits_of_mine.py").write_text(f"LIMIT = {limit}\ndef most():\n    return LIMIT\n")
        Path("first/limit.txt").write_text(str(limit))

    Path("first").mkdir()
    Path("first/check.py").write_text(CHECK.format(**parts))
    write(20)
    before = settings("first/check.py:check")
    shutil.copytree("first", "second")
    copy = "# A copy.\n" + CHECK.format(**parts).replace("def check", "def renamed")
    Path("second/other.py").write_text(copy, encoding="utf-8-sig", newline="\r\n")
    write(30)
    assert settings("first/check.py:check") != before == settings("second/other.py:renamed")
    verdicts = [
        score({"prompt": "q"}, ["x" * 25], verifier=f"{each}/check.py:check")[0] for each in ("first", "second")
    ]
    assert [each.figures["precision"] for each in verdicts] == [1, 0]


def test_another_process_gives_the_same_identity():
    Path("check.py").write_text(CHECK.format(top="import re, logging", inside="logging.info(re.I)", limit=5))
    code = (
        "from trl_coverage.scoring import identity, verifiers;"
        "print(identity.identity_of(verifiers.find_verifier('check.py:check')))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split()[-1] == settings("check.py:check")[0]
