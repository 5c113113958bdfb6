"""Typed results, and the one place where they become JSON and come back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from trl_coverage.errors import SetupError

from .storage import Format


class Record(BaseModel):
    """One that is read back keeps every field that it was stored with, and gains none."""

    model_config = ConfigDict(extra="allow")

    def as_json(self) -> dict:
        return self.model_dump(exclude_unset=True)


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class RecordFile(Generic[R]):
    name: str
    form: Format
    kind: type[R]

    def text(self, record: R) -> str:
        return self.form.text(record.as_json())

    def read(self, path: Path) -> R | None:
        """From the file, or the folder that holds it. None where there is none."""
        path = path / self.name if path.is_dir() else path
        if (content := self.form.read(path)) is None:
            return None
        try:
            return self.kind.model_validate({k: v for k, v in content.items() if k not in ("format", "version")})
        except ValidationError as error:
            first = error.errors()[0]
            raise SetupError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
