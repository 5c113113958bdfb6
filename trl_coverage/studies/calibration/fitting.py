"""The temperature that each loss finds on the fit split."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...metrics.temperature import LOSSES, Fit, fit_temperature
from ...sampling.gold import GoldWriter
from ...sampling.sampler import Sampler
from ...sampling.settings import Request
from ..memo import Memo
from ..subject import Subject
from .questions import Question


def fit_each_loss(subject: Subject, questions: Sequence[Question], memo: Memo) -> dict[str, Fit]:
    config = subject.config

    def compute(places: list[int]) -> Iterator[dict[int, Any]]:
        answers = {at: gold_tokens(subject.tokenizer, questions[at]) for at in places}
        decoding = replace(config.decoding, max_new_tokens=max(map(len, answers.values())) + 1)
        # Every row has a prompt of its own, so fewer fit in memory than when sampling.
        sampler = Sampler(subject.model, subject.tokenizer, decoding, max(config.batch_size // 8, 1), chat=subject.chat)
        encoded = [sampler.encode(questions[at].prompt.content, questions[at].prompt.template_kwargs) for at in places]
        writer = GoldWriter(sampler, answers)
        for batch in sampler.run((Request(places[n], encoded[n], "", 1.0, 0) for n in sampler.order(encoded)), writer):
            yield {each.prompt_index: writer.slopes.pop(each.prompt_index).round(7).tolist() for each in batch}

    inputs = [(each.prompt.id, each.completion) for each in questions]
    slopes = np.sum(memo.values("Fitting", ["slopes", subject.identity, config.decoding.stop], inputs, compute), axis=0)
    fits = dict(zip(LOSSES, map(fit_temperature, slopes), strict=True))
    # The temperature names each sample's random stream, so the batch size must not move its last digit.
    return {loss: replace(fit, tau=float(f"{fit.tau:.3g}")) for loss, fit in fits.items()}


def gold_tokens(tokenizer: Any, question: Question) -> list[int]:
    """As they follow the prompt. Encoded alone, the answer could gain or lose a leading space."""

    def encode(text: str) -> list[int]:
        return tokenizer(text, add_special_tokens=False)["input_ids"]

    before, completion = question.prompt.content, question.completion
    if not isinstance(before, str):
        render = partial(tokenizer.apply_chat_template, tokenize=False, **question.prompt.template_kwargs)
        answered = render([*before, {"role": "assistant", "content": completion}])
        before = render(before, add_generation_prompt=True)
        if gap := re.match(rf"{re.escape(before)}(\s*){re.escape(completion)}", answered):  # the template's own space
            completion = gap[1] + completion
    start, whole = encode(before), encode(before + completion)
    return whole[len(start) :] if whole[: len(start)] == start else encode(completion)
