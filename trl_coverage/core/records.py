"""Typed results and records, and the one place where they become JSON and come back."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from transformers.utils import cached_file

from trl_coverage.errors import SetupError

from .storage import Format, read_json, write_whole


class Record(BaseModel):
    """One that is read back keeps every field that it was stored with, and gains none."""

    model_config = ConfigDict(extra="allow")

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class RecordFile(Generic[R]):
    name: str
    form: Format
    kind: type[R]

    def text(self, record: R) -> str:
        return json.dumps(self.form.stamped(record.as_json()), indent=1) + "\n"

    def write(self, folder: Path, record: R) -> None:
        write_whole(folder / self.name, self.text(record))

    def read_beside(self, model: str, revision: str | None) -> R | None:
        """From a model's folder or Hub repository."""
        try:
            path = Path(cached_file(model, self.name, revision=revision))
        except (OSError, TypeError):  # there is none
            return None
        return self.read(path)

    def read(self, path: Path) -> R | None:
        """From the file, or the folder that holds it. None where there is none."""
        path = path / self.name if path.is_dir() else path
        if (content := read_json(path)) is None:
            return None
        self.form.check(path, content)
        try:
            return self.kind.model_validate({k: v for k, v in content.items() if k not in ("format", "version")})
        except ValidationError as error:
            first = error.errors()[0]
            raise SetupError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
