"""The record, beside a model that we trained, of whether its rows were conversations or plain text."""

from pathlib import Path

from transformers.utils import cached_file

from .storage import Format

PROMPT_FORMATS = ("chat", "text")
PromptFormat = str  # one of those
FORMAT_FILE, FORMAT_RECORD = "prompt_format.json", Format("trl_coverage.prompt_format", 1)


def record_format(folder: Path, trained_on: PromptFormat) -> None:
    FORMAT_RECORD.write(folder / FORMAT_FILE, {"prompt_format": trained_on})


def recorded_format(name: str, revision: str | None) -> PromptFormat | None:
    """Of a folder or a Hub repository."""
    try:
        path = Path(cached_file(name, FORMAT_FILE, revision=revision))
    except (OSError, TypeError):  # there is none
        return None
    return (FORMAT_RECORD.read(path) or {})["prompt_format"]
