"""Making sure that a chat template renders every turn of every row. Many pass over what they do not know."""

import json
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from jinja2 import TemplateError
from transformers import ProcessorMixin
from trl.data_utils import prepare_multimodal_messages

from trl_coverage.core.models import Processor
from trl_coverage.core.terminal import warn_once
from trl_coverage.data.layouts import RESPONSES
from trl_coverage.data.literals import parsed
from trl_coverage.data.turns import REASONING, is_conversation, with_arguments_as_text
from trl_coverage.data.types import JsonObject, Row, Turn
from trl_coverage.errors import SetupError
from trl_coverage.sampling.turns import end_of_turn_token

REJECTIONS = (TemplateError, TypeError, ValueError, LookupError, AttributeError)


def conversations_in(row: Row) -> list[list[Turn]]:
    """Those that TRL renders for a row."""
    if is_conversation(row.get("prompt")):
        return [row["prompt"] + row[name] for name in RESPONSES if is_conversation(row.get(name))]
    return [row["messages"]] if is_conversation(row.get("messages")) else []


@dataclass
class Template:
    processor: Processor
    source: str | None  # None for the processor's own
    _passed: set[int] = field(default_factory=set)

    @cached_property
    def closing_token(self) -> int | None:
        """The one that ends the assistant's turn."""
        processor = copy(self.processor)
        processor.chat_template = self.source or processor.chat_template
        return end_of_turn_token(processor)

    def render(self, turns: list[Turn], row: Row, **options: object) -> str:
        """As TRL does for this row."""
        given = {"chat_template": self.source, "tools": parsed(row.get("tools")) or None}
        if isinstance(self.processor, ProcessorMixin):
            turns = prepare_multimodal_messages(turns)
        options = given | (row.get("chat_template_kwargs") or {}) | options
        return self.processor.apply_chat_template(turns, tokenize=False, **options)

    def needs_arguments_as_text(self) -> bool:
        """Whether it takes a tool call's arguments only as JSON text, as DeepSeek-V3's does."""
        call: JsonObject = {"type": "function", "function": {"name": "f", "arguments": {}}}
        turns = [Turn(role="user", content="a"), Turn(role="assistant", content="", tool_calls=[call])]

        def accepts(turns: list[Turn]) -> bool:
            with suppress(*REJECTIONS):
                return bool(self.render(turns, {}))
            return False

        return not accepts(turns) and accepts(with_arguments_as_text(turns))

    def check_accepted(self, row: Row, where: str) -> None:
        try:
            if "prompt" in row:
                self.render(row["prompt"], row, add_generation_prompt=True)
            for turns in conversations_in(row):
                self.render(turns, row)
        except REJECTIONS as error:
            raise SetupError(f"{where}: the chat template rejects this row: {error}") from None

    def check_complete(self, row: Row, where: str) -> None:
        """Render marks in place of the texts, which survive trimming and escaping. Rows of one shape need it once."""
        for turns in conversations_in(row):
            marked, expected = _marked(turns)
            shape = hash(repr((_shape(marked), row.get("chat_template_kwargs"), row.get("tools") in (None, "[]"))))
            if shape in self._passed:
                continue
            self._passed.add(shape)
            self.check_accepted(row, where)
            try:
                text = self.render(marked, row)
                shows_tools = not parsed(row.get("tools")) or text != self.render(marked, row, tools=None)
            except REJECTIONS:
                continue  # it is the marks that it rejects
            if lost := next((what for mark, what in expected.items() if mark not in text), None):
                raise SetupError(f"{where}: the chat template drops {lost}. Change the row, or the template.")
            if not shows_tools:
                warn_once("The chat template does not show `tools` to the model.")


def _marked(turns: list[Turn]) -> tuple[list[Turn], dict[str, str]]:
    """The turns with marks for texts, and what each mark that must be rendered stands for."""
    expected: dict[str, str] = {}

    def mark(what: str) -> str:
        expected[text := f"7351{len(expected):05}1537"] = what
        return text

    marked = []
    for number, given in enumerate(turns, start=1):
        turn, name, last = Row(given), f"turn {number} (`{given['role']}`)", number == len(turns)
        # Templates strip earlier reasoning by design, and some count as such the words beside a tool call.
        if str(content := turn.get("content") or "").strip():
            text = mark(name) if last or "tool_calls" not in turn else "text"
            if last and turn["role"] == "assistant" and _reasons(content):
                text = f"<think>\n{mark(f'the reasoning of {name}')}\n</think>\n{text}"
            turn["content"] = (
                {"text": text} if isinstance(content, dict) else [text] if isinstance(content, list) else text
            )
        if keys := [key for key in REASONING if turn.get(key)]:
            turn |= dict.fromkeys(keys, mark(f"the reasoning of {name}") if last else "text")
        if "tool_calls" in turn:
            turn["tool_calls"] = [_marked_call(call, mark(f"a tool call of {name}")) for call in turn["tool_calls"]]
        marked.append(cast(Turn, turn))
    return marked, expected


def _reasons(content: object) -> bool:
    before, closed, _ = str(content).partition("</think>")
    return bool(closed and before.replace("<think>", "").strip())


def _marked_call(call: Row, mark: str) -> Row:
    if "function" in call:
        return {**call, "function": _marked_call(call["function"], mark)}
    arguments = {"text": mark}
    return {**call, "arguments": json.dumps(arguments) if isinstance(call.get("arguments"), str) else arguments}


def _shape(marked: list[Turn]) -> list[object]:
    return [(turn["role"], turn.get("content"), sorted(turn), len(turn.get("tool_calls", ()))) for turn in marked]
