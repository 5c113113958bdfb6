"""Files that later releases must still read: each names its format and version, and is written whole or not at all."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from trl_coverage.errors import SetupError

_LARGEST_READ_WHOLE = 2**28


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft, which replaces `path` once it is on the disk. A kill or a full disk leaves `path` as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def quick_digest_of(path: Path) -> str:
    """A large file is known by its size and a thousand pieces of it."""
    size = path.stat().st_size
    if size <= _LARGEST_READ_WHOLE:
        return digest_of(path)[:20]
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, size // 1000):
            file.seek(offset)
            digest.update(file.read(4096))
    return digest.hexdigest()[:20]


def read_json(path: Path) -> Any:
    """None where there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError as error:
        raise SetupError(f"{path} is damaged: {error}") from None


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def stamped(self, content: Mapping[str, object]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content}

    def check(self, path: Path, content: object) -> None:
        if not isinstance(content, dict) or content.get("format") != self.name:
            raise SetupError(f"{path} was not written by trl-coverage: its `format` is not {self.name}.")
        if (version := content.get("version")) not in range(1, self.version + 1):
            raise SetupError(f"{path} has format {version}. Upgrade trl-coverage to read it.")
