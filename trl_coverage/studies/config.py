"""The keys that `sweep` and `calibrate` share: the model, the prompts, how to sample, and where results go."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ..core.prompt_format import PROMPT_FORMATS, PromptFormat
from ..data.sources import files_in
from ..errors import SetupError, missing_extra
from ..sampling.sampler import DEFAULT_BATCH_SIZE
from ..sampling.settings import Decoding, count_problems, stop_strings

Files = list[str] | None | str


def key(default: Any, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"help": help, **more})


def holds_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("config.json", "adapter_config.json"))


@dataclass(kw_only=True)
class StudyConfig:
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
    max_new_tokens: int | None = key(None, "The most tokens per sample. By default, enough for every reference.")
    stop: list[str] | None = key(None, "Strings that end a sample. In a flag, \\n is a line break.")
    top_k: int | None = key(None, "Draw from the k likeliest tokens only. Off by default.")
    top_p: float | None = key(None, "Draw from the nucleus of this mass only. Off by default.")
    seed: int = key(0, "Seeds the samples. The choice and split of prompts do not depend on it.")
    batch_size: int = key(DEFAULT_BATCH_SIZE, "Samples drawn at once on each rank.")

    model_revision: str | None = key(None, "The model's branch, tag or commit.")
    dtype: str | None = key(
        None, "By default float32 on the CPU, else the model's own.", choices=["auto", "bfloat16", "float16", "float32"]
    )
    attn_implementation: str | None = key(None, "As in transformers.")
    load_in_4bit: bool = key(False, "Load the base model in NF4.")
    trust_remote_code: bool = key(False, "Allow the model's own code to run.")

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
    def least_length(self) -> int:
        """The default `max_new_tokens` is never below this."""
        return 128

    @property
    def decoding(self) -> Decoding:
        length = self.least_length if self.max_new_tokens is None else self.max_new_tokens
        return Decoding(length, stop_strings(self.stop), self.seed, self.top_k, self.top_p)

    @property
    def renamed_columns(self) -> dict[str, str]:
        names = ("prompt", "completion", "answers")
        return {name: column for name in names if (column := getattr(self, f"{name}_column"))}

    def problems(self) -> Iterator[str]:
        yield from self.decoding.problems()
        yield from self.below_one("num_prompts", "batch_size")
        yield from self.missing_file("eval_file")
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

    def below_one(self, *names: str) -> Iterator[str]:
        for name in names:
            if getattr(self, name) is not None:
                yield from count_problems(name, getattr(self, name))

    def not_shares(self, *names: str) -> Iterator[str]:
        for name in names:
            if not 0 <= (getattr(self, name) or 0) <= 1:
                yield f"`{name}` is a share, from 0 to 1; got {getattr(self, name)}."

    def missing_file(self, name: str) -> Iterator[str]:
        try:
            files_in(getattr(self, name) or ())
        except SetupError as error:
            yield f"`{name}`: {error}"
