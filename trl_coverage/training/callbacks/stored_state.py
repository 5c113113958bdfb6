"""Our part of a checkpoint: versioned JSON inside `trainer_state.json`.

transformers' `ExportableState` cannot rebuild a callback that holds its trainer, and restores nothing by default.
"""

from typing import Any

from transformers import TrainerState

from trl_coverage.errors import SetupError

FORMAT_VERSION = 1


def store(state: TrainerState, name: str, values: dict[str, Any]) -> None:
    state.stateful_callbacks[f"trl_coverage/{name}"] = {"version": FORMAT_VERSION, **values}


def restore(state: TrainerState, name: str) -> dict[str, Any]:
    """What the resumed checkpoint holds under `name`. Empty for a fresh run."""
    values = dict(state.stateful_callbacks.get(f"trl_coverage/{name}", {}))
    version = values.pop("version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise SetupError(f"This checkpoint holds state of format {version}. Upgrade trl-coverage to resume from it.")
    return values
