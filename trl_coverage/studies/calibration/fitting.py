"""The temperature that each loss finds on the fit split."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from trl_coverage.sampling.likelihood import answer_tokens
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.saved_model import SavedModel
from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import Request
from trl_coverage.studies.memo import Memo

from .gold import GoldPicker
from .questions import Question
from .temperature import LOSSES, Fit, fit_temperature


def fit_each_loss(
    model: SavedModel, drawn: Provenance, questions: Sequence[Question], batch_size: int | None, memo: Memo
) -> dict[str, Fit]:
    def compute(places: list[int]) -> Iterator[dict[int, list[list[float]]]]:
        answers = {at: answer_tokens(model.tokenizer, questions[at].prompt, questions[at].completion) for at in places}
        params = replace(drawn.params, max_new_tokens=max(map(len, answers.values())) + 1)
        sampler = LocalSampler(model.loaded, model.tokenizer, batch_size)
        picker = GoldPicker(model.tokenizer, params.stop, answers)
        for batch in sampler.draw([Request(at, questions[at].prompt, params, [0]) for at in places], picker):
            yield {each.prompt_index: picker.slopes.pop(each.prompt_index).round(7).tolist() for each in batch}

    inputs, settings = [(each.prompt.id, each.completion) for each in questions], asdict(drawn.identity)
    slopes = np.sum(memo.values("Fitting", ["slopes", settings, drawn.params.stop], inputs, compute), axis=0)
    fits = dict(zip(LOSSES, map(fit_temperature, slopes), strict=True))
    # The temperature names each sample's random stream, so the batch size must not move its last digit.
    return {loss: replace(fit, tau=float(f"{fit.tau:.3g}")) for loss, fit in fits.items()}
