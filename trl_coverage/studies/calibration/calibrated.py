"""Answering questions with a saved calibration."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from trl_coverage.core.model_version import commit_of
from trl_coverage.data.prompts import Prompt
from trl_coverage.data.types import Content
from trl_coverage.errors import SetupError
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.saved_model import LoadingKeys, SavedModel
from trl_coverage.sampling.types import Request, Sample
from trl_coverage.scoring.clusters import cluster_answers
from trl_coverage.scoring.entailment import Entailment
from trl_coverage.studies.config import holds_model

from .abstention import read_steps, threshold_for
from .prompting import LONGEST_QUESTION, bare_question
from .result import CALIBRATION_FILE, Calibration
from .rules import Candidate, rescaled


class Answer(NamedTuple):
    """What a calibrated model says to one question."""

    answer: str | None  # None where the model abstains
    confidence: float
    alternatives: list[tuple[str, float]]  # the other meanings, best first; on abstaining, the withheld one too


class CalibratedModel:
    def __init__(self, saved: Calibration, sampler: LocalSampler, entails: Entailment | None) -> None:
        self.saved, self.sampler, self.entails, self.tau = saved, sampler, entails, saved.tau
        self.abstain_at(saved.max_error_rate)

    def abstain_at(self, max_error_rate: float | None) -> None:
        """Use the lowest threshold that keeps to this error rate, with 95% confidence. With None, always answer."""
        if max_error_rate is not None and not 0 <= max_error_rate <= 1:
            raise SetupError(f"`max_error_rate` is a share, from 0 to 1; got {max_error_rate}.")
        if max_error_rate is None:
            self.threshold = 0.0
        elif step := threshold_for(steps := self.saved.thresholds, max_error_rate):
            self.threshold = step.threshold
        else:
            self.threshold = math.inf
            warnings.warn(
                f"No threshold can promise an error rate of {max_error_rate:.1%}, so every answer is withheld. The "
                f"lowest promise is {min(each.error_bound for each in steps):.1%}. More validation questions, or "
                "a set `measure` and `fit_loss`, lower it: calibrate again.",
                stacklevel=2,
            )

    def __call__(self, prompt: Content, question: str | None = None) -> Answer:
        """`prompt` has the form of the calibration's prompts. `question` is for data that had a `question_column`."""
        return self.answer_all([prompt], None if question is None else [question])[0]

    def answer_all(self, prompts: Sequence[Content], questions: Sequence[str] | None = None) -> list[Answer]:
        """As calling this on each prompt, but batched."""
        if isinstance(prompts, str) or any(not each or isinstance(each, Mapping) for each in prompts):
            raise SetupError("`prompts` must be a list, with each prompt a text or a list of messages, and none empty.")
        if self.saved.question_column and self.entails and not questions:
            raise SetupError(f"Also pass each prompt's question, as the column `{self.saved.question_column}` did.")
        if questions and (isinstance(questions, str) or len(questions) != len(prompts)):
            raise SetupError(f"`questions` must be a list with one for each of the {len(prompts)} prompts.")
        saved, requests = self.saved, []
        for at, content in enumerate(prompts):
            seen = Prompt(saved.prompting(content), saved.chat_template_kwargs, f"Prompt {at + 1}")
            requests.append(Request(at, seen, saved.decoding.at(self.tau), range(saved.num_samples)))
        samples: list[list[Sample]] = [[] for _ in prompts]
        for sample in sorted(chain.from_iterable(self.sampler.draw(requests)), key=lambda each: each.sample_index):
            samples[sample.prompt_index].append(sample)
        asked = [each.strip()[-LONGEST_QUESTION:] for each in questions] if questions else map(bare_question, prompts)
        items = [(text, [each.text for each in own]) for text, own in zip(asked, samples, strict=True)]
        clusters = cluster_answers(items, self.entails)
        return [self._answer(saved.rule.rank(*each)) for each in zip(samples, clusters, strict=True)]

    def _answer(self, ranked: list[Candidate]) -> Answer:
        confidence = float(rescaled(ranked[0].confidence, self.saved.isotonic))
        meanings = [(each.answer, each.confidence) for each in ranked]
        if confidence < self.threshold:
            return Answer(None, confidence, meanings)
        return Answer(ranked[0].answer, confidence, meanings[1:])


def load_calibrated(
    path: str | os.PathLike[str],
    *,
    model: PreTrainedModel | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    nli_model: str | None = None,
    trust_remote_code: bool = False,
) -> CalibratedModel:
    """From `calibration.json`, or a folder that holds it. A `model` and `tokenizer` that are passed go unchecked."""
    file = Path(path).expanduser()
    file = file / CALIBRATION_FILE.name if file.is_dir() else file
    if (saved := CALIBRATION_FILE.read(file)) is None:
        raise SetupError(f"There is no file {file}. `trl-coverage calibrate` writes one.")
    if (model is None) != (tokenizer is None):
        raise SetupError("Pass both `model` and `tokenizer`, or neither.")
    if model is None or tokenizer is None:
        found = _model_of(saved, file, trust_remote_code)
        model, tokenizer = found.loaded, found.tokenizer
    entails, saved.thresholds = None, read_steps(saved.thresholds, file.parent)
    if nli := saved.nli_model:
        entails = Entailment(nli_model or nli.name, model.device, None if nli_model else commit_of(nli.version))
    return CalibratedModel(saved, LocalSampler(model, tokenizer, end_tokens=saved.identity.end_tokens), entails)


def _model_of(saved: Calibration, file: Path, trust_remote_code: bool) -> SavedModel:
    then = saved.identity
    keys = LoadingKeys(
        model_revision=commit_of(then.adapter or then.model),
        dtype=then.dtype,
        load_in_4bit=then.load_in_4bit,
        trust_remote_code=trust_remote_code,
    )
    model = SavedModel(str(file.parent) if holds_model(file.parent) else saved.model_name_or_path, keys)
    now = model.identity(saved.prompting.as_chat)
    if (now.model, now.adapter) != (then.model, then.adapter):
        raise SetupError(f"{file} was made for other weights than {model.name} now has. Calibrate again.")
    return model
