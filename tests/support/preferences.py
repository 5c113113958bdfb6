"""A short preference run, and the same in float64."""

from . import oracle
from .data import pairs
from .training import chunks

ROWS = pairs(23)  # two steps of eight, then seven
REWARDS = {"reward_columns": ["good", "bad"]}


def float64_run(folder, **settings):
    return oracle.train_dpo(folder, chunks(ROWS, 8), 1e-4, **settings)
