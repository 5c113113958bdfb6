"""How a calibration judges stored samples."""

from itertools import product
from pathlib import Path

import pytest
from accelerate import PartialState

from trl_coverage import CalibrationConfig
from trl_coverage.data.prompts import held_out_prompts
from trl_coverage.errors import SetupError
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.types import Sample
from trl_coverage.studies.calibration.judging import GREEDY, Judge
from trl_coverage.studies.calibration.questions import Question
from trl_coverage.studies.calibration.rules import Rule
from trl_coverage.studies.memo import Memo

CAPITAL = "What is the capital of France?"


def judged(texts, remembered=None, **keys):
    """The commonest answer, its confidence and the verdict on it."""
    keys = {"clustering": "exact_match", "num_samples": len(texts)} | keys
    config = CalibrationConfig(model_name_or_path="unused", eval_file="unused", output_dir=".", **keys)
    (prompt,), index = held_out_prompts([{"prompt": CAPITAL, "answers": ["Paris"]}]), SampleIndex()
    for temperature, (n, text) in product((GREEDY, 1.0), enumerate(texts)):
        sample = Sample(temperature=temperature, sample_index=n, text=text, token_ids=[n] * 2, logprob=-1.0 / (n + 1))
        index.add([(prompt.id, sample)])
    judge, memo = Judge(config, "cpu"), Memo(config, PartialState())
    if remembered:
        memo.values("", ["clusters", judge.nli_version], [(CAPITAL, texts)], lambda _: iter([{0: remembered}]))
    answers = judge([Question(prompt, prompt, CAPITAL, ["Paris"], "Paris", "")], [1.0], index, memo).answers
    (text,), (confidence,), _, (correct,) = vars(answers[1.0, Rule("e_sc")]).values()
    return text, confidence, correct


THOUGHTS = ["<think>Lyon?</think> Paris", "<think>Nice?</think> Paris", "<think>Paris?</think> Lyon", "<think>Paris"]


def test_answers_are_clustered_without_their_reasoning_but_a_users_grader_sees_it():
    assert judged(THOUGHTS) == ("Paris", 0.5, True)
    Path("mine.py").write_text("def thinks(completions, **_):\n    return ['<think>' in c for c in completions]\n")
    assert judged(THOUGHTS, grader="mine.py:thinks") == ("Paris", 0.5, True)


def test_a_users_grader_gets_the_text_and_tokens_of_the_sample_that_answers():
    Path("mine.py").write_text(
        "def second(completions, completion_ids, **_):\n"
        "    return [completions == ['<think>Nice?</think> Paris'] and completion_ids == [[1, 1]]]\n"
    )
    assert judged(THOUGHTS, grader="mine.py:second") == ("Paris", 0.5, True)


def test_clusters_that_earlier_rules_made_are_not_reused(nli):
    assert judged(THOUGHTS, remembered=[0, 1, 2, 3], clustering="entailment", nli_model=nli)[1] == 0.5


def test_samples_that_never_finish_their_reasoning_are_refused():
    with pytest.raises(SetupError, match="Raise `max_new_tokens`"):
        judged(["<think>Let me see", "<think>Well"])
