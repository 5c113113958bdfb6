"""Samples on disk."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..journal import Journal
from ..storage import Format, replacing

SAMPLES = Format("trl_coverage.samples", 1)


def is_header(record: Mapping[str, Any]) -> bool:
    return record.get("format") == SAMPLES.name


def sample_store(folder: Path, settings: Mapping[str, Any]) -> Journal:
    return Journal(folder, "samples", SAMPLES, settings)


def stored_settings(folder: Path) -> dict[str, Any]:
    """What the store's header says, or nothing where there is none. Opening the store deals with a damaged one."""
    for path in sample_store(folder, {}).files():
        with path.open("rb") as file, suppress(ValueError):
            if isinstance(header := json.loads(file.readline()), dict) and is_header(header):
                SAMPLES.check(path, header)
                return header["settings"]
    return {}


def add_setting(folder: Path, name: str, value: str) -> None:
    """To the header of a store that one process drew, before the setting was known."""
    path = sample_store(folder, {}).files()[0]
    with replacing(path) as new, path.open("rb") as old:
        header = json.loads(old.readline())
        header["settings"][name] = value
        new.write(json.dumps(header).encode() + b"\n")
        shutil.copyfileobj(old, new)
