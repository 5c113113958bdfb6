"""The record, beside a model that we trained, of whether its rows were conversations or plain text."""

from pathlib import Path

from pydantic import Field

from .records import Record, RecordFile
from .storage import Format

PROMPT_FORMATS = ("chat", "text")
PromptFormat = str  # one of those
FORMAT_FILE = "prompt_format.json"


class _TrainedOn(Record):
    prompt_format: PromptFormat = Field(pattern=f"^({'|'.join(PROMPT_FORMATS)})$")


_RECORD = RecordFile(FORMAT_FILE, Format("trl_coverage.prompt_format", 1), _TrainedOn)


def record_format(folder: Path, trained_on: PromptFormat) -> None:
    _RECORD.write(folder, _TrainedOn(prompt_format=trained_on))


def recorded_format(name: str, revision: str | None) -> PromptFormat | None:
    return record.prompt_format if (record := _RECORD.read_beside(name, revision)) else None
