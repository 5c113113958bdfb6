"""Samples on disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..journal import Journal
from ..storage import Format

SAMPLES = Format("trl_coverage.samples", 1)


def is_header(record: Mapping[str, Any]) -> bool:
    return record.get("format") == SAMPLES.name


def sample_store(folder: Path, settings: Mapping[str, Any]) -> Journal:
    return Journal(folder, "samples", SAMPLES, settings)
