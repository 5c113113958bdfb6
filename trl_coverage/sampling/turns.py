"""Where a sample ends: at an end token, or where the chat template ends the assistant's turn."""

from dataclasses import dataclass

from jinja2 import TemplateError
from transformers import GenerationConfig, PreTrainedTokenizerBase

from trl_coverage.core.models import tokenizer_of

_ASKED, _THOUGHT, _SAID = "(a question)", "(a thought)", "(a reply)"


@dataclass(frozen=True)
class TurnEnd:
    tokens: tuple[int, ...] = ()  # the main one first
    stop: tuple[str, ...] = ()  # for a template that has no token for it, such as "\nUser:"


def end_tokens(
    generation_config: GenerationConfig, tokenizer: PreTrainedTokenizerBase, chat: bool = False
) -> list[int]:
    """The generation config's, and the tokenizer's: training ends completions with it, and adapters save no config.

    A reply to a conversation also ends where the chat template ends a turn.
    """
    listed = generation_config.eos_token_id
    ids = [*(listed if isinstance(listed, list | tuple) else [listed]), tokenizer_of(tokenizer).eos_token_id]
    return sorted({token for token in ids if token is not None}.union(turn_end(tokenizer).tokens if chat else ()))


def end_of_turn_token(processor: PreTrainedTokenizerBase) -> int | None:
    return next(iter(turn_end(processor).tokens), None)


def turn_end(processor: PreTrainedTokenizerBase) -> TurnEnd:
    """Read from what follows a reply, both as the last turn and as an earlier one: templates differ in either."""
    if not processor.chat_template:
        return TurnEnd()
    tokenizer = tokenizer_of(processor)
    added = {token for text, token in tokenizer.get_added_vocab().items() if text.strip()}

    def marks(text: str) -> list[int]:
        return [token for token in tokenizer(text, add_special_tokens=False)["input_ids"] if token in added]

    ask, reply = {"role": "user", "content": _ASKED}, {"role": "assistant", "content": _SAID}
    alone, followed = _rendered(processor, [ask, reply]), _rendered(processor, [ask, reply, ask])
    reasoned = _rendered(processor, [ask, reply | {"reasoning_content": _THOUGHT, "thinking": _THOUGHT}])
    after_last, after_earlier = alone.partition(_SAID)[2], _between(followed, _SAID, _ASKED)
    last, earlier = marks(after_last), marks(after_earlier)
    opening = marks(_between(alone, _ASKED, _SAID))[1:]  # some templates open the next turn unasked
    if closing := [token for token in last if token in earlier and token not in opening]:
        return TurnEnd((closing[-1],))
    within = marks(_between(reasoned, _THOUGHT, _SAID))  # a reply goes on past these
    firsts = [token for each in (last, earlier) for token in [t for t in each if t not in within][:1]]
    if firsts:
        return TurnEnd(tuple(dict.fromkeys(firsts)))
    text = after_last.strip() or after_earlier.rstrip()
    return TurnEnd(stop=(text,) if text else ())


def _between(text: str, start: str, end: str) -> str:
    return text.partition(start)[2].partition(end)[0]


def _rendered(processor: PreTrainedTokenizerBase, turns: list[dict[str, str]]) -> str:
    """Some templates need a system turn, and some need typed content."""
    for chat in (turns, [{"role": "system", "content": "(rules)"}, *turns]):
        for form in (chat, [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in chat]):
            try:
                text = processor.apply_chat_template(form, tokenize=False)
            except (TemplateError, TypeError):
                continue
            if _SAID in text:
                return text
    return ""
