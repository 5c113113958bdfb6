"""Where reasoning ends and the answer begins."""

import pytest

from trl_coverage.core.reasoning import after_reasoning, left_open


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (" Paris ", " Paris "),
        ("<think>Lyon?</think>\n\nParis", "Paris"),
        ("Lyon? No.\n</think>\nParis", "Paris"),
        ("<think>Paris", ""),
        ("<think>Lyon</think>Nice<think>No.</think>Paris", "Paris"),
        ("<think>Lyon</think>Paris<think>Or", ""),
        ("<Thinking>Lyon</Thinking> <answer> Paris </answer>\n", "Paris"),
        ("[THINK]Lyon[/THINK]Paris", "Paris"),
        ("<|channel|>analysis<|message|>Lyon<|end|><|start|>assistant<|channel|>final<|message|>Paris", "Paris"),
        ("<|channel|>analysis<|message|>Paris", ""),
    ],
)
def test_the_answer_is_what_follows_the_last_block(text, answer):
    assert after_reasoning(text) == answer


@pytest.mark.parametrize(
    ("prompt", "marker"),
    [
        ("<|im_start|>assistant\n<think>\n", "<think>"),
        ("Assistant: <think>", "<think>"),
        ("<|Assistant|><think>\nOkay, so", "<think>"),
        ("<|im_start|>assistant\n<think>\n\n</think>\n\n", ""),
        ("What does the <think> tag do?\nAnswer:", ""),
        ("<|im_start|>user\n<think> is a tag<|im_end|>\n<|im_start|>assistant\n", ""),
    ],
)
def test_a_prompt_may_end_inside_a_block(prompt, marker):
    assert left_open(prompt) == marker
