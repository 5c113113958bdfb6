"""The keys that `sweep` and `calibrate` share: the model, the prompts, how to sample, and where results go."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from trl_coverage.core.keys import count_problems, key
from trl_coverage.core.prompt_format import PROMPT_FORMATS, PromptFormat
from trl_coverage.data.sources import files_in
from trl_coverage.errors import SetupError, missing_extra
from trl_coverage.sampling.local.sampler import BATCH_HELP, batch_problems
from trl_coverage.sampling.params import SamplingKeys, SamplingParams
from trl_coverage.sampling.saved_model import LoadingKeys

Files = list[str] | None | str


def listed(files: Files) -> list[str]:
    return [files] if isinstance(files, str) else files or []


def holds_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("config.json", "adapter_config.json"))


@dataclass(kw_only=True)
class StudyConfig(LoadingKeys, SamplingKeys):
    output_dir: str = key("runs/study", "Where the samples, results and report go.")
    model_name_or_path: str | None = key(None, "A model or an adapter.")

    eval_file: Files = key(None, "The prompts: a file, several, a glob or a folder.")
    dataset_name: str | None = key(None, "A Hub data set, instead of `eval_file`.")
    dataset_config: str | None = key(None, "The data set's configuration.")
    dataset_test_split: str = key("test", "The data set's split.")
    prompt_column: str | None = key(None, "The column to use as `prompt`.")
    completion_column: str | None = key(None, "The column that holds a reference text.")
    answers_column: str | None = key(None, "The column that holds the right answer, or a list of its aliases.")
    num_prompts: int | None = key(None, "Use at most this many prompts.")

    prompt_format: PromptFormat | None = key(
        None,
        "Put prompts through the chat template, or as plain text. By default as in training.",
        choices=PROMPT_FORMATS,
    )
    batch_size: int | None = key(None, BATCH_HELP)

    run_name: str | None = key(None, "The label in reports. By default the name of `output_dir`.")
    report_to: str = key("none", "Also log the results to W&B.", choices=["none", "wandb"])
    overwrite_output_dir: bool = key(False, "Delete the samples and results that `output_dir` holds, and start afresh.")

    @property
    def folder(self) -> Path:
        return Path(self.output_dir).expanduser()

    @property
    def name(self) -> str:
        return self.run_name or self.folder.resolve().name

    @property
    def inputs(self) -> list[str]:
        return listed(self.eval_file)

    @property
    def least_length(self) -> int:
        """The default `max_new_tokens` is never below this."""
        return 128

    @property
    def params(self) -> SamplingParams:
        return self.sampling_params(self.least_length)

    @property
    def renamed_columns(self) -> dict[str, str]:
        names = ("prompt", "completion", "answers")
        return {name: column for name in names if (column := getattr(self, f"{name}_column"))}

    def problems(self) -> Iterator[str]:
        yield from self.params.problems()
        yield from () if self.num_prompts is None else count_problems("num_prompts", self.num_prompts)
        yield from batch_problems(self.batch_size)
        try:
            files_in(self.eval_file or ())
        except SetupError as error:
            yield f"`eval_file`: {error}"
        for each in fields(self):  # a recipe's are checked as it is read, but not those given from Python
            if (choices := each.metadata.get("choices")) and getattr(self, each.name) not in (each.default, *choices):
                yield f"`{each.name}` must be one of {', '.join(choices)}; got {getattr(self, each.name)!r}."
        if self.eval_file and self.dataset_name:
            yield "Set `eval_file` or `dataset_name`, not both."
        if self.load_in_4bit:
            yield from missing_extra("Quantized loading", "bitsandbytes", "quantization")
        if self.folder.exists() and not self.folder.is_dir():
            yield f"`output_dir`: {self.folder} is a file."
        elif holds_model(self.folder):
            yield f"`output_dir` {self.folder} holds a model. Give the samples and results a folder of their own."

    def not_shares(self, *names: str) -> Iterator[str]:
        for name in names:
            if not 0 <= (getattr(self, name) or 0) <= 1:
                yield f"`{name}` is a share, from 0 to 1; got {getattr(self, name)}."
