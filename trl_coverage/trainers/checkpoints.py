"""Which checkpoint a run can resume from, to the result of an unbroken run."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

STATE_FILE = "trainer_state.json"


def step_of(checkpoint: Path) -> int | None:
    """None for a half-written checkpoint. The trainer writes its state last."""
    try:
        return json.loads((checkpoint / STATE_FILE).read_bytes())["global_step"]
    except (OSError, ValueError):
        return None


def checkpoints_in(folder: Path) -> list[Path]:
    """In order of their steps, half-written ones too."""
    numbered = (path for path in folder.glob("checkpoint-*") if path.name.partition("-")[2].isdecimal())
    return sorted(numbered, key=number_of)


def number_of(checkpoint: Path) -> int:
    return int(checkpoint.name.partition("-")[2])


def latest_complete(folder: Path) -> Path | None:
    return next((path for path in reversed(checkpoints_in(folder)) if step_of(path) is not None), None)


def remove_half_written(folder: Path, after_step: int) -> None:
    """They would count towards `save_total_limit`, which could then delete the only complete one."""
    for path in checkpoints_in(folder):
        if number_of(path) > after_step and step_of(path) is None:
            shutil.rmtree(path)


def resume_problems(checkpoint: Path, syncs_reference: bool) -> Iterator[str]:
    if step_of(checkpoint) is None:
        yield f"`resume_from_checkpoint`: {checkpoint} is not a complete checkpoint."
    elif not any(checkpoint.glob("rng_state*.pth")):
        yield (
            f"{checkpoint} was saved with `save_only_model`, so the optimizer and the schedule would start over. To "
            "go on from its weights, give it as the model of a new run."
        )
    if syncs_reference:
        yield "A run with `sync_ref_model` cannot resume: TRL does not save the reference that it has moved."
