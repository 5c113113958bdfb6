"""Reasoning blocks, which a model writes before its answer."""

import re

# Each opening marker with its closing one.
MARKERS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "scratchpad", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
# What some formats put around the answer itself.
ANSWER_MARKERS = {
    "<answer>": "</answer>",
    "<|begin_of_solution|>": "<|end_of_solution|>",
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
}

_OPENING = re.compile("|".join(map(re.escape, MARKERS)), re.IGNORECASE)
_CLOSING = re.compile("|".join(map(re.escape, MARKERS.values())), re.IGNORECASE)
# Not a marker that a sentence mentions, nor one in an earlier turn.
_LEFT_OPEN = re.compile(rf"({_OPENING.pattern})\s*\Z|(?:^|(?<=>))({_OPENING.pattern})[^<\[◁]*\Z", re.MULTILINE)


def after_reasoning(text: str) -> str:
    """What follows the last block, which the prompt may have opened. A block that is never closed leaves nothing."""
    *reasoning, answer = _CLOSING.split(text)
    if _OPENING.search(answer):
        return ""
    for opening, closing in ANSWER_MARKERS.items():
        if answer.lstrip().startswith(opening) and answer.rstrip().endswith(closing):
            return answer.strip()[len(opening) : -len(closing)].strip()
    return answer.lstrip() if reasoning else answer


def left_open(prompt: str) -> str:
    """The opening marker of the block in which a rendered prompt ends, or "" if it ends in none."""
    found = _LEFT_OPEN.search(prompt)
    return found[1] or found[2] if found else ""
