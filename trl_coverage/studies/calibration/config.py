"""The keys of a calibration recipe."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trl_coverage.core.keys import key
from trl_coverage.core.limits import MOST_CLUSTERED_SAMPLES
from trl_coverage.sampling.length import WORKING_ROOM
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.scoring.entailment import DEFAULT_NLI_MODEL
from trl_coverage.studies.config import StudyConfig

from .prompting import PLACEHOLDER
from .semantic import MEASURES
from .temperature import LOSSES


@dataclass(kw_only=True)
class CalibrationConfig(StudyConfig):
    """What `calibrate` is to do. See docs/how-to/calibrate.md."""

    output_dir: str = key("runs/calibration", "Where the calibration, its samples and its report go.")
    max_new_tokens: int | None = key(None, "The most tokens per answer. By default, enough for every right one.")
    stop: list[str] | None = key(None, "Strings that end an answer. By default a line break; in a flag, that is \\n.")
    num_samples: int = key(10, "Answers sampled per question.")

    question_column: str | None = key(None, "The bare question, for the NLI model. By default cut from the prompt.")
    group_column: str | None = key(None, "Questions with one value in this column stay in one split.")
    fit_fraction: float = key(0.25, "The share of questions that fit the temperature.")
    validation_fraction: float = key(0.25, "The share that choose the measure and threshold. The rest are the test.")

    prompt_template: str = key(PLACEHOLDER, f"Text around each prompt, which stands as {PLACEHOLDER}.")
    as_chat: bool | None = key(None, "True is `prompt_format: chat`, and false is `prompt_format: text`.")
    num_shots: int = key(0, "Answered examples before each question, taken out of the fit split.")

    fit_loss: str | None = key(None, "By default NLL, unless validation prefers the other.", choices=LOSSES)
    measure: str | None = key(None, "By default the best on validation.", choices=tuple(MEASURES))
    clustering: str = key("entailment", "What makes two answers one.", choices=["entailment", "exact_match"])
    nli_model: str = key(DEFAULT_NLI_MODEL, "The model that judges entailment.")
    grader: str = key("overlap", "`overlap`, `entailment`, `exact_match`, `math`, or a verifier as file.py:name.")
    isotonic: bool = key(False, "Have the saved calibration also rescale its confidence, by isotonic regression.")
    max_error_rate: float | None = key(None, "Abstain so that, with 95% confidence, at most this share is wrong.")

    @property
    def least_length(self) -> int:
        return WORKING_ROOM if self.grader == "math" else 32

    @property
    def params(self) -> SamplingParams:
        return replace(super().params, stop=("\n",)) if self.stop is None else super().params

    def problems(self) -> Iterator[str]:
        if not self.model_name_or_path:
            yield "`model_name_or_path` is required."
        if not (self.eval_file or self.dataset_name):
            yield "Set `eval_file` or `dataset_name` for the questions."
        yield from super().problems()
        yield from self.not_shares("max_error_rate")
        if self.num_samples not in range(2, MOST_CLUSTERED_SAMPLES + 1):
            yield f"`num_samples` must be from 2 to {MOST_CLUSTERED_SAMPLES}; got {self.num_samples}."
        if min(self.fit_fraction, self.validation_fraction) <= 0 or self.fit_fraction + self.validation_fraction >= 1:
            yield "`fit_fraction` and `validation_fraction` must be above 0, and together below 1: the rest is test."
        if self.as_chat is not None and self.prompt_format == ("text" if self.as_chat else "chat"):
            yield "`as_chat` and `prompt_format` disagree. Set only `prompt_format`."
        if self.num_shots < 0:
            yield f"`num_shots` must be at least 0; got {self.num_shots}."
        if PLACEHOLDER not in self.prompt_template:
            yield f"`prompt_template` must hold {PLACEHOLDER}; got {self.prompt_template!r}."
