"""The names of what runs write, and telling such files in a folder that has no manifest, as release 0.1.0 left them."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .prompt_format import FORMAT_FILE
from .start_model import RECIPE_NAME, START_FILE

RunKind = Literal["training", "study", "report", "demo", "export", "comparison"]

CARD, RECORD_NAME, STATE_FILE = "README.md", "run.json", "trainer_state.json"
WEIGHT_FILES = (
    *("model.safetensors", "model-?????-of-?????.safetensors", "model.safetensors.index.json"),
    *("adapter_config.json", "adapter_model.safetensors", "ref/adapter_config.json", "ref/adapter_model.safetensors"),
)
_OFTEN_EDITED = ("config.json", "generation_config.json", "chat_template.jinja", "tokenizer_config.json")
# Saving a model replaces these, or they would be loaded together with it.
MODEL_FILES = (
    *WEIGHT_FILES,
    *_OFTEN_EDITED,
    *("tokenizer.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json", "processor_config.json"),
    *("preprocessor_config.json", "additional_chat_templates/*.jinja", "training_args.bin", STATE_FILE),
    *(FORMAT_FILE, START_FILE),
)
_CHECKPOINT_FILES = (
    *MODEL_FILES,
    *(CARD, "optimizer.pt", "optimizer.bin", "scheduler.pt", "scaler.pt", "rng_state*.pth", "latest"),
    *("zero_to_fp32.py", "global_step*/*", "pytorch_model_fsdp*.bin", "pytorch_model_fsdp_?/*", "optimizer_?/*"),
    *("vocab.json", "vocab.txt", "merges.txt", ".tmp??????"),  # the last is safetensors' draft
)
_STAMPED: dict[RunKind, tuple[str, ...]] = {
    "training": (RECORD_NAME,),
    "study": ("sweep.json", "calibration_study.json", "calibration.json", "features.jsonl"),
    "report": ("results.json",),
}


@dataclass(frozen=True)
class Entry:
    """What a manifest knows of one file, or of a whole folder while a run writes it."""

    writer: RunKind
    digests: tuple[str, ...] = ()  # of what was written; with none, the name is enough
    unsure: bool = False  # the user may have edited it, so it is set aside and never deleted


def recognise(folder: Path) -> Iterator[tuple[Path, Entry]]:
    """What the folder's manifest would have said. Some of these paths may not exist."""
    for writer, names in _STAMPED.items():
        yield from ((folder / name, Entry(writer)) for name in names if _is_stamped(folder / name))
    if _is_stamped(folder / "sweep.json"):
        yield folder / "generation_config.json", Entry("study", unsure=True)
    if b"<title>Coverage report: " in (page := _content(folder / "report.html")):
        yield folder / "report.html", Entry("report")
        for figure in (*folder.glob("*.png"), *folder.glob("*.svg")):
            if base64.b64encode(_content(figure)) in page:  # it holds one form of each
                yield from ((each, Entry("report")) for each in {figure, figure.with_suffix(".png")})
    if (folder / "models/start").is_dir():
        yield folder / "references.jsonl", Entry("demo", unsure=True)

    if is_a_run := _is_stamped(folder / RECORD_NAME):
        yield folder / RECIPE_NAME, Entry("training")
    if re.search(b"generated_from_trainer|library_name: peft", _content(folder / CARD)):
        yield folder / CARD, Entry("training", unsure=True)
    if (folder / "training_args.bin").is_file():
        for name in MODEL_FILES:
            yield from ((path, Entry("training", unsure=name in _OFTEN_EDITED)) for path in folder.glob(name))
    for checkpoint in checkpoints_in(folder):
        if is_a_run or (checkpoint / "training_args.bin").is_file():
            yield from ((path, Entry("training")) for name in _CHECKPOINT_FILES for path in checkpoint.glob(name))


def checkpoints_in(folder: Path) -> list[Path]:
    """In order of their steps, half-written ones too."""
    numbered = (path for path in folder.glob("checkpoint-*") if path.name.partition("-")[2].isdecimal())
    return sorted(numbered, key=number_of)


def number_of(checkpoint: Path) -> int:
    return int(checkpoint.name.partition("-")[2])


def _is_stamped(path: Path) -> bool:
    return bool(re.match(rb'\{\s*"format": "trl_coverage\.', _content(path, 100)))


def _content(path: Path, most: int = -1) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(most)
