"""Carrying known rewards from the data to the loss."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from numbers import Real

import torch
from datasets import Dataset

from trl_coverage.compat.types import REWARDS_KEY, Call, Data
from trl_coverage.data.types import Row
from trl_coverage.errors import SetupError
from trl_coverage.objectives.preference import centered


@dataclass
class RewardCollator:
    """Adds the target rewards [B, 2] to another collator's batch."""

    collate: Callable[[list[Row]], Call]
    columns: list[str]
    center: bool

    def __call__(self, rows: list[Row]) -> Call:
        rewards = torch.tensor([_rewards_in(row, self.columns, "A row") for row in rows], dtype=torch.float64)
        batch = self.collate([{key: value for key, value in row.items() if key not in self.columns} for row in rows])
        return {**batch, REWARDS_KEY: (centered(rewards) if self.center else rewards).float()}


def check_rewards(data: Data | dict[str, Data] | None, columns: list[str], name: str) -> None:
    """Refuse a data set, or a dict of them, with a missing or non-numeric reward. A stream is checked as it flows."""
    if isinstance(data, dict):
        for key, dataset in data.items():
            check_rewards(dataset, columns, key)
    elif data is not None:
        whole = isinstance(data, Dataset) and set(columns) <= set(data.column_names)
        rows: Iterable[Row] = data.select_columns(columns) if whole else islice(data, 1)
        for number, row in enumerate(rows, start=1):
            _rewards_in(row, columns, f"Row {number} of the {name} data")


def _rewards_in(row: Row, columns: list[str], where: str) -> list[float]:
    for column in columns:
        if column not in row:
            raise SetupError(f"{where} has no column `{column}`, which `reward_columns` names. It has {list(row)}.")
        if not isinstance(row[column], Real) or not math.isfinite(row[column]):
            raise SetupError(f"{where} has {row[column]!r} in `{column}`. A reward must be a finite number.")
    return [row[column] for column in columns]
