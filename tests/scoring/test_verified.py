"""Scoring by a verifier's verdicts."""

from dataclasses import replace
from pathlib import Path

import pytest
from trl.rewards import think_format_reward

from tests.support.data import as_chat
from tests.support.samples import as_samples
from tests.support.scoring import score, scorer_for
from trl_coverage.scoring.table import score_prompts


def test_exact_match_and_pass_at_k():
    scores, _ = score(
        {"prompt": "q", "Answers": ["Paris", "City of Light"]}, [" paris.", "Rome", "", "the city of light"]
    )
    assert scores.accepted.tolist() == [True, False, False, True]
    assert scores.figures == pytest.approx(
        {"precision": 0.5, "recall": 1, "pass_at_1": 0.5, "pass_at_2": 5 / 6, "pass_at_4": 1}
    )


@pytest.mark.parametrize(
    "answers", ["['x', '18']", '["x", "18"]', {"text": ["18"], "answer_start": [3]}, 18.0, [[18]]], ids=str
)
def test_answers_as_files_hold_them(answers):
    assert score({"prompt": "q", "answers": answers}, ["18", "3"])[0].accepted.tolist() == [True, False]


def test_the_papers_proxy_has_its_own_name():
    scores, _ = score({"prompt": "q", "answer": "x"}, ["x"] * 25 + ["y"] * 75)
    assert (scores.figures["recall"], scores.figures["pass_at_100_minus_pass_at_1"]) == pytest.approx((1, 0.75))


def test_trls_own_reward_functions_work_as_they_are():
    row = as_chat({"prompt": "q"})
    for verifier in (think_format_reward, "trl.rewards.think_format_reward", "trl.rewards:think_format_reward"):
        assert score(row, ["<think>a</think>b", "b"], verifier=verifier)[0].accepted.tolist() == [True, False]


def test_a_users_file_gets_the_columns_and_the_threshold_decides():
    Path("mine.py").write_text(
        "async def close(prompts, completions, completion_ids, target, trainer_state, log_metric, log_extra):\n"
        "    log_metric('calls', 1)\n"
        "    return [1 - abs(int(c) - t) / 10 for c, t in zip(completions, target)]\n"
    )
    scores, _ = score({"prompt": "q", "target": 5}, ["5", "3", "2"], verifier="mine.py:close", threshold=0.8)
    assert scores.accepted.tolist() == [True, True, False]


def test_a_raising_verifier_fails_only_that_sample_and_is_reported():
    def whole_number(completions, **_):
        return [int(text) > 0 for text in completions]

    scores, scorer = score({"prompt": "q"}, ["1", "one", "2"], verifier=whole_number, threshold=0.5)
    assert scores.accepted.tolist() == [True, False, True]
    assert "raised on 1 samples" in scorer.notes()[0] and "ValueError" in scorer.notes()[0]


def test_none_leaves_the_prompt_out():
    assert score({"prompt": "q"}, ["a"], verifier=lambda **_: [None])[0] is None


def test_the_share_cut_off_is_given_only_where_every_ending_is_known():
    scorer, prompts = scorer_for([{"prompt": "q", "answers": ["a"]}])

    def cut_off(*reasons):
        samples = [replace(each, finish_reason=why) for each, why in zip(as_samples("abcd"), reasons, strict=True)]
        return score_prompts(scorer, prompts, lambda _: samples)[prompts[0].id].figures.get("cut_off")

    assert cut_off("length", "MAX_TOKENS", "length", "eos") == 0.75
    assert cut_off("length", "stop", "eos", None) is None
