"""Replies in OpenAI's layout, as servers send them and batch jobs save them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from trl_coverage.core.reasoning import MARKERS

_BROKEN_OFF = re.compile(
    "abort|cancel|error|fail|incomplete|insufficient|interrupt|preempt|time.*out|unfinished|unload"
)


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: str | None


def is_broken_off(finish_reason: object) -> bool:
    """Whether a reply ended for the server's own reasons, so that it says nothing about the model."""
    return not finish_reason or bool(_BROKEN_OFF.search(str(finish_reason).lower()))


def reply_in(choice: object) -> Reply | None:
    """None for one that was broken off. Its content is null where it was cut off while reasoning."""
    if not isinstance(choice, Mapping) or choice.get("error") or is_broken_off(choice.get("finish_reason", "unsaid")):
        return None
    message = choice.get("message")
    if not isinstance(message, Mapping) and "text" not in choice:
        return None
    text = (message.get("content") if isinstance(message, Mapping) else choice["text"]) or ""
    if not isinstance(text, str):
        return None
    return Reply(_with_reasoning(text, message) if isinstance(message, Mapping) else text, choice.get("finish_reason"))


def _with_reasoning(content: str, message: Mapping[str, object]) -> str:
    """As the model wrote it. vLLM sends the block apart under one name, and llama.cpp under the other."""
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    if not (reasoning and isinstance(reasoning, str)) or content.lstrip().startswith(tuple(MARKERS)):
        return content
    return f"<think>{reasoning}" + f"</think>{content}" * bool(content)
