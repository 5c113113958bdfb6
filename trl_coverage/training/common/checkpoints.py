"""Which checkpoint a run can resume from, and which it deletes."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.run_files import STATE_FILE, checkpoints_in, number_of


def step_of(checkpoint: Path) -> int | None:
    """None for a half-written checkpoint. The trainer writes its state last."""
    try:
        return json.loads((checkpoint / STATE_FILE).read_bytes())["global_step"]
    except (OSError, ValueError, LookupError):
        return None


def latest_complete(folder: Path) -> Path | None:
    return next((path for path in reversed(checkpoints_in(folder)) if step_of(path) is not None), None)


def own_checkpoints(output: OutputFolder) -> list[Path]:
    return [path for path in checkpoints_in(output.path) if output.own(path.name)]


def remove_checkpoints(output: OutputFolder, checkpoints: Iterable[Path]) -> None:
    for path in checkpoints:
        output.remove(f"{path.name}/{STATE_FILE}", path.name)  # the first would vouch for a half-deleted folder


def remove_half_written(output: OutputFolder, after_step: int) -> None:
    """They would count towards `save_total_limit`, which could then delete the only complete one."""
    later = (path for path in checkpoints_in(output.path) if number_of(path) > after_step)
    remove_checkpoints(output, [path for path in later if step_of(path) is None])


def rotate(output: OutputFolder, limit: int, newest: Path, best: str | None) -> None:
    """Down to `limit`, oldest first. One with a higher step than the newest is an earlier run's."""
    own, kept = own_checkpoints(output), {newest.name, Path(best or "").name}
    oldest_first = sorted(own, key=lambda path: number_of(path) <= number_of(newest))
    remove_checkpoints(output, [path for path in oldest_first if path.name not in kept][: max(len(own) - limit, 0)])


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
