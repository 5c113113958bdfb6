"""Where in W&B a training run lies, so that the studies of its model can lie beside it."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trl_coverage.core.run_files import STATE_FILE, checkpoints_in
from trl_coverage.core.storage import read_json

STATE_NAME = "wandb"  # among our entries in a trainer's state


class WandbPlace(NamedTuple):
    project: str = "trl-coverage"
    group: str | None = None
    entity: str | None = None


def place_of(folders: Iterable[Path]) -> WandbPlace:
    """That of the first which is a training run, or a checkpoint of one, that reported to W&B."""
    for each in (each for folder in folders if folder.is_dir() for each in (folder, *checkpoints_in(folder)[-1:])):
        entries = (read_json(each / STATE_FILE) or {}).get("stateful_callbacks") or {}
        if stored := entries.get(f"trl_coverage/{STATE_NAME}"):
            return WandbPlace(*(stored[name] for name in WandbPlace._fields))
    return WandbPlace()
