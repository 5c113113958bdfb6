"""Putting a user's prompts to a model in the format that it was trained in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from os.path import commonprefix

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from trl_coverage.core.prompt_format import PromptFormat
from trl_coverage.data.prompts import Prompt
from trl_coverage.data.turns import text_of
from trl_coverage.data.types import Content
from trl_coverage.errors import SetupError

_HOW = {"chat": "through its chat template", "text": "as plain text", None: "as they are typed"}
_QUESTION = {"role": "user", "content": "QUESTION"}


@dataclass(frozen=True)
class FormatChoice:
    target: PromptFormat | None  # None leaves each prompt as it is typed
    reason: str

    def converts(self, prompts: Sequence[Prompt]) -> PromptFormat | None:
        """The target, unless every prompt has that format already."""
        return self.target if any(format_of(prompt) != self.target for prompt in prompts) else None

    def describe(self, prompts: Sequence[Prompt]) -> str:
        formats = {self.target or format_of(prompt) for prompt in prompts}
        chosen = formats.pop() if len(formats) == 1 else None
        return f"Prompt format: {chosen or 'mixed'}. Prompts reach the model {_HOW[chosen]}, because {self.reason}."


def format_of(prompt: Prompt) -> PromptFormat:
    return "text" if isinstance(prompt.content, str) else "chat"


def choose_format(
    prompts: Sequence[Prompt],
    tokenizer: PreTrainedTokenizerBase,
    trained_on: PromptFormat | None,
    stops_at_end_of_turn: bool = False,
) -> FormatChoice:
    """Where the user has not chosen."""
    if not tokenizer.chat_template:
        return FormatChoice("text", "it has no chat template")
    if any(isinstance(prompt.content, str) and is_rendered(prompt.content, tokenizer) for prompt in prompts):
        return FormatChoice(None, "they already hold its chat template's markup")
    if trained_on == "text" and not all(map(_fits_text, prompts)):
        return FormatChoice(None, "plain text, which it was trained on, cannot hold these conversations")
    if trained_on:
        return FormatChoice(trained_on, "it was trained that way")
    if stops_at_end_of_turn:
        return FormatChoice("chat", "it stops at that template's end of turn")
    return FormatChoice(None, "they are typed so, and nothing marks it as a chat model")


def in_format(prompt: Prompt, target: PromptFormat | None) -> Prompt:
    """The prompt as the model gets it. Its id stays that of the prompt as typed."""
    if target in (None, format_of(prompt)):
        return prompt
    if not _fits_text(prompt):
        raise SetupError(
            f"{prompt.where}: this prompt is more than one message of the user's, so it cannot be put as plain text. "
            "It needs `prompt_format: chat`, and a model with a chat template."
        )
    seen, typed = copy(prompt), prompt.content
    seen.content = [{"role": "user", "content": typed}] if isinstance(typed, str) else text_of(typed[0])
    return seen


def is_rendered(text: str, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the text holds what the chat template puts between a question and its answer."""
    if not tokenizer.chat_template:
        return False
    try:
        asked = tokenizer.apply_chat_template([_QUESTION], tokenize=False, add_generation_prompt=True)
        answered = tokenizer.apply_chat_template([_QUESTION, {"role": "assistant", "content": "x"}], tokenize=False)
    except TemplateError:
        return False
    between = commonprefix([each.partition(_QUESTION["content"])[2] for each in (asked, answered)]).strip()  # noqa: RUF071
    return bool(between) and between in text


def _fits_text(prompt: Prompt) -> bool:
    turns = prompt.content
    return isinstance(turns, str) or (
        [turn["role"] for turn in turns] == ["user"] and "tools" not in prompt.template_kwargs
    )


def as_prompts(contents: Sequence[Content]) -> list[Prompt]:
    """A repeated prompt gets an id of its own, and so new samples."""
    if isinstance(contents, str) or any(isinstance(each, Mapping) for each in contents):
        raise SetupError("`prompts` must be a list, with each prompt a text or a list of messages.")
    prompts, copies = [Prompt(each, {}, f"`prompts[{at}]`") for at, each in enumerate(contents)], Counter[str]()
    for prompt in prompts:
        earlier, copies[prompt.id] = copies[prompt.id], copies[prompt.id] + 1
        prompt.id += f" {earlier}" * bool(earlier)
    return prompts
