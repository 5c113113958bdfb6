"""How a question is put to the model, and how it is shown to the NLI model."""

import re
from dataclasses import dataclass, field

from trl_coverage.data.turns import text_of
from trl_coverage.data.types import Content, Conversation, Turn
from trl_coverage.errors import SetupError

PLACEHOLDER = "{prompt}"
LONGEST_QUESTION = 400  # characters
_LABEL = re.compile(r"^(?:question|q) ?: *", re.IGNORECASE)
_BEFORE_LABEL = re.compile(r"(?<=[.!?]) +(?=(?:question|q|context|passage|answer|a) ?:)", re.IGNORECASE)


@dataclass(frozen=True)
class Prompting:
    template: str
    as_chat: bool
    examples: list[tuple[Content, str]] = field(default_factory=list)  # each with its completion

    def __call__(self, content: Content) -> Content:
        if self.as_chat:
            turns = self._turns(content)
            system = next((at for at, turn in enumerate(turns) if turn["role"] != "system"), 0)
            shown = [
                turn
                for example, answer in self.examples
                for turn in [*self._turns(example), Turn(role="assistant", content=answer.strip())]
                if turn["role"] != "system"
            ]
            return [*turns[:system], *shown, *turns[system:]]
        solved = (self.fill(as_text(each)) + answer for each, answer in self.examples)
        return "\n\n".join([*solved, self.fill(as_text(content))])

    def fill(self, text: str) -> str:
        return self.template.replace(PLACEHOLDER, text)

    def _turns(self, content: Content) -> Conversation:
        *earlier, last = [Turn(role="user", content=content)] if isinstance(content, str) else content
        return [*earlier, last | {"content": self.fill(text_of(last))}]


def as_text(content: Content) -> str:
    if isinstance(content, str):
        return content
    if [turn["role"] for turn in content] != ["user"]:
        raise SetupError("This calibration is on text prompts, and does not hold for a conversation.")
    return text_of(content[0])


def bare_question(content: Content) -> str:
    """The question without its passage, which would drown the answers."""
    text = content if isinstance(content, str) else text_of(content[-1])
    lines = [part.strip() for line in text.splitlines() for part in _BEFORE_LABEL.split(line) if part.strip()]
    telling = [line for line in lines if not line.endswith(":")] or [text]
    asking = [line for line in telling if line.endswith("?")]
    labelled = [line for line in telling if _LABEL.match(line)]
    found = telling[-1] if telling[-1].endswith("?") else (labelled or asking or telling)[-1]
    return _LABEL.sub("", found)[-LONGEST_QUESTION:]
