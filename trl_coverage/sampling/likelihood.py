"""The likelihood of given answers. The sampler is led along them, so that they share their prompt."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError

from .local.rows import NOT_FINITE, Row, TokenPicker, rows_at_once
from .local.sampler import LocalSampler
from .params import SamplingParams
from .turns import end_of_turn_token
from .types import Request

_SAID = "(a reply)"


def answer_tokens(tokenizer: PreTrainedTokenizerBase, prompt: Prompt, answer: str, markup: bool = False) -> list[int]:
    """As they follow the prompt. Encoded alone, the answer could gain or lose a leading space.

    With `markup` they begin with whatever a chat template puts before a reply, such as an empty reasoning block.
    """

    def encode(text: str) -> list[int]:
        return tokenizer(text, add_special_tokens=False)["input_ids"]

    before = prompt.content
    if not isinstance(before, str):
        render = partial(tokenizer.apply_chat_template, tokenize=False, **prompt.template_kwargs)
        answered, marked = (render([*before, {"role": "assistant", "content": each}]) for each in (answer, _SAID))
        before = render(before, add_generation_prompt=True)
        if markup and answered.startswith(before):
            answer = answered[len(before) :].removesuffix(marked.partition(_SAID)[2])
        elif gap := re.match(rf"{re.escape(before)}(\s*){re.escape(answer)}", answered):  # the template's own space
            answer = gap[1] + answer
    start, whole = encode(before), encode(before + answer)
    return whole[len(start) :] if whole[: len(start)] == start else encode(answer)


def log_likelihoods(
    sampler: LocalSampler, answers: Sequence[tuple[Prompt, Sequence[str]]], most_tokens: int
) -> Iterator[tuple[int, list[list[float]]]]:
    """For each prompt's place: the log-probability and the length of each answer, with its end token as in training."""
    tokenizer, scripts = sampler.tokenizer, list[list[list[int]]]()
    for prompt, texts in answers:
        end = tokenizer.eos_token_id if isinstance(prompt.content, str) else end_of_turn_token(sampler.processor)
        ends = [each for each in (end, tokenizer.eos_token_id) if each is not None][:1]
        scripts.append([[*answer_tokens(tokenizer, prompt, text, markup=True), *ends][:most_tokens] for text in texts])
    params = SamplingParams(max(len(tokens) for own in scripts for tokens in own))
    requests = [Request(at, prompt, params, range(len(texts))) for at, (prompt, texts) in enumerate(answers)]
    done = defaultdict[int, dict[int, list[float]]](dict)
    for sample in (each for batch in sampler.draw(requests, _Reciter(scripts)) for each in batch):
        own = done[sample.prompt_index]
        own[sample.sample_index] = [sample.logprob or 0.0, len(sample.token_ids)]
        if len(own) == len(scripts[sample.prompt_index]):
            yield sample.prompt_index, [own[at] for at in range(len(own))]


class _Reciter(TokenPicker):
    def __init__(self, scripts: list[list[list[int]]]) -> None:
        super().__init__()
        self.scripts = scripts

    def advance(self, rows: Sequence[Row], logits: Tensor, places: Sequence[int]) -> None:
        scripts = [self.scripts[row.start.request.prompt_index][row.sample_index] for row in rows]
        tokens = [script[len(row.tokens)] for row, script in zip(rows, scripts, strict=True)]
        totals = [each for some in logits.split(rows_at_once(logits)) for each in some.float().logsumexp(1).tolist()]
        if (own := logits[[*places], tokens]).isnan().any():
            raise SetupError(NOT_FINITE)
        for row, script, token, logit, place in zip(rows, scripts, tokens, own.tolist(), places, strict=True):
            row.tokens.append(token)
            row.logprob += logit - totals[place]
            row.finish_reason = "length" if len(row.tokens) == len(script) else None
