"""Our part of a checkpoint: versioned JSON inside `trainer_state.json`.

transformers' `ExportableState` cannot rebuild a callback that holds its trainer, and restores nothing by default.
"""

from pathlib import Path
from typing import cast

from transformers import TrainerState

from trl_coverage.core.run_files import STATE_FILE
from trl_coverage.errors import SetupError
from trl_coverage.objectives.base import State

FORMAT_VERSION = 1


def store(state: TrainerState, name: str, values: State) -> None:
    _entries(state)[f"trl_coverage/{name}"] = {"version": FORMAT_VERSION, **values}


def restore(state: TrainerState, name: str) -> State:
    """What the resumed checkpoint holds under `name`. Empty for a fresh run."""
    values = dict(_entries(state).get(f"trl_coverage/{name}", {}))
    version = values.pop("version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise SetupError(f"This checkpoint holds state of format {version}. Upgrade trl-coverage to resume from it.")
    return values


def state_of(checkpoint: Path) -> TrainerState:
    return TrainerState.load_from_json(str(checkpoint / STATE_FILE))


def _entries(state: TrainerState) -> dict[str, State]:
    return cast(dict[str, State], state.stateful_callbacks)  # declared as the list of callbacks that it is made from
