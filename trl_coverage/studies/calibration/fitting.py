"""The temperature that each loss finds on the fit split."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
from transformers import PreTrainedTokenizerBase

from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.saved_model import SavedModel
from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import Request
from trl_coverage.studies.memo import Memo

from .gold import GoldPicker
from .questions import Question
from .temperature import LOSSES, Fit, fit_temperature


def fit_each_loss(
    model: SavedModel, drawn: Provenance, questions: Sequence[Question], batch_size: int, memo: Memo
) -> dict[str, Fit]:
    def compute(places: list[int]) -> Iterator[dict[int, list[list[float]]]]:
        answers = {at: gold_tokens(model.tokenizer, questions[at]) for at in places}
        params = replace(drawn.params, max_new_tokens=max(map(len, answers.values())) + 1)
        # Every row has a prompt of its own, so fewer fit in memory than when sampling.
        sampler = LocalSampler(model.loaded, model.tokenizer, max(batch_size // 8, 1))
        picker = GoldPicker(model.tokenizer, params.stop, answers)
        for batch in sampler.draw([Request(at, questions[at].prompt, params, [0]) for at in places], picker):
            yield {each.prompt_index: picker.slopes.pop(each.prompt_index).round(7).tolist() for each in batch}

    inputs, settings = [(each.prompt.id, each.completion) for each in questions], asdict(drawn.identity)
    slopes = np.sum(memo.values("Fitting", ["slopes", settings, drawn.params.stop], inputs, compute), axis=0)
    fits = dict(zip(LOSSES, map(fit_temperature, slopes), strict=True))
    # The temperature names each sample's random stream, so the batch size must not move its last digit.
    return {loss: replace(fit, tau=float(f"{fit.tau:.3g}")) for loss, fit in fits.items()}


def gold_tokens(tokenizer: PreTrainedTokenizerBase, question: Question) -> list[int]:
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
