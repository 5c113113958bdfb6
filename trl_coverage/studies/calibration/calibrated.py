"""Answering questions with a saved calibration."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...data.prompts import prompt_key
from ...errors import SetupError
from ...sampling.prompting import with_open_block
from ...sampling.sampler import Sampler
from ...sampling.settings import Decoding, Request
from ...scoring.clusters import cluster_answers
from ...scoring.entailment import Entailment
from ..config import StudyConfig, holds_model
from ..subject import Subject, commit_of
from .abstention import Step, read_steps, threshold_for
from .prompting import LONGEST_QUESTION, Content, Prompting, bare_question
from .rules import Rule, rescaled
from .saving import CALIBRATION, CALIBRATION_FILE


class Answer(NamedTuple):
    answer: str | None  # None where the model abstains
    confidence: float
    alternatives: list[tuple[str, float]]  # the other meanings, best first; on abstaining, the withheld one too


class CalibratedModel:
    def __init__(
        self, saved: Mapping[str, Any], steps: list[Step], model: Any, tokenizer: Any, entails: Entailment | None
    ) -> None:
        self.saved, self.steps, self.entails, self.tau = saved, steps, entails, saved["tau"]
        self.tokenizer = tokenizer
        self.prompting, self.rule = Prompting(**saved["prompting"]), Rule(saved["measure"], saved["alpha"])
        self.sampler = Sampler(
            model,
            tokenizer,
            Decoding(**saved["decoding"] | {"stop": tuple(saved["decoding"]["stop"])}),
            chat=self.prompting.as_chat,
        )
        self.sampler.end_tokens = saved["identity"]["end_tokens"]
        self.abstain_at(saved["max_error_rate"])

    def abstain_at(self, max_error_rate: float | None) -> None:
        """Use the lowest threshold that keeps to this error rate, with 95% confidence. With None, always answer."""
        if max_error_rate is not None and not 0 <= max_error_rate <= 1:
            raise SetupError(f"`max_error_rate` is a share, from 0 to 1; got {max_error_rate}.")
        if max_error_rate is None:
            self.threshold = 0.0
        elif step := threshold_for(self.steps, max_error_rate):
            self.threshold = step.threshold
        else:
            self.threshold = math.inf
            warnings.warn(
                f"No threshold can promise an error rate of {max_error_rate:.1%}, so every answer is withheld. The "
                f"lowest promise is {min(each.error_bound for each in self.steps):.1%}. More validation questions, or "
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
        if self.saved["question_column"] and self.entails and not questions:
            raise SetupError(f"Also pass each prompt's question, as the column `{self.saved['question_column']}` did.")
        template, count = self.saved["chat_template_kwargs"], self.saved["num_samples"]
        seen = [self.prompting(each) for each in prompts]
        encoded, keys = [self.sampler.encode(each, template) for each in seen], [prompt_key(e, template) for e in seen]
        requests = (
            Request(at, encoded[at], keys[at], self.tau, n) for at in self.sampler.order(encoded) for n in range(count)
        )
        drawn = {(each.prompt_index, each.sample_index): each for batch in self.sampler.run(requests) for each in batch}
        samples = [
            [vars(with_open_block(drawn[at, n], ids, self.tokenizer)) for n in range(count)]
            for at, ids in enumerate(encoded)
        ]
        asked = [each.strip()[-LONGEST_QUESTION:] for each in questions] if questions else map(bare_question, prompts)
        items = [(text, [each["text"] for each in own]) for text, own in zip(asked, samples, strict=True)]
        clusters = cluster_answers(items, self.entails)
        return [self._answer(self.rule.rank(*each)) for each in zip(samples, clusters, strict=True)]

    def _answer(self, ranked: list[tuple[str, float]]) -> Answer:
        confidence = float(rescaled(ranked[0][1], self.saved["isotonic"]))
        if confidence < self.threshold:
            return Answer(None, confidence, ranked)
        return Answer(ranked[0][0], confidence, ranked[1:])


def load_calibrated(
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    tokenizer: Any = None,
    nli_model: str | None = None,
    trust_remote_code: bool = False,
) -> CalibratedModel:
    """From `calibration.json`, or a folder that holds it. A `model` and `tokenizer` that are passed go unchecked."""
    file = Path(path).expanduser()
    file = file / CALIBRATION_FILE if file.is_dir() else file
    if (saved := CALIBRATION.read(file)) is None:
        raise SetupError(f"There is no file {file}. `trl-coverage calibrate` writes one.")
    if (model is None) != (tokenizer is None):
        raise SetupError("Pass both `model` and `tokenizer`, or neither.")
    if model is None:
        subject = _subject(saved, file, trust_remote_code)
        model, tokenizer = subject.model, subject.tokenizer
    entails = None
    if nli := saved["nli_model"]:
        entails = Entailment(nli_model or nli["name"], model.device, None if nli_model else commit_of(nli["version"]))
    return CalibratedModel(saved, read_steps(saved["thresholds"], file.parent), model, tokenizer, entails)


def _subject(saved: Mapping[str, Any], file: Path, trust_remote_code: bool) -> Subject:
    identity = saved["identity"]
    config = StudyConfig(
        model_name_or_path=str(file.parent) if holds_model(file.parent) else saved["model_name_or_path"],
        model_revision=commit_of(identity["adapter"] or identity["model"]),
        dtype=identity["dtype"],
        load_in_4bit=identity["load_in_4bit"],
        trust_remote_code=trust_remote_code,
    )
    subject = Subject(config, saved["prompting"]["as_chat"])
    if any(subject.identity[part] != identity[part] for part in ("model", "adapter")):
        raise SetupError(f"{file} was made for other weights than {subject.name} now has. Calibrate again.")
    return subject
