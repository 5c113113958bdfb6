"""Both trainers, and a way to strike at a given step."""

from transformers import TrainerCallback

from .data import completions, pairs, write_jsonl
from .training import dpo, sft

SAVING = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": 1}
TRAINERS = {"sft": lambda *a, **k: sft(*a, completions(32), **k), "dpo": lambda *a, **k: dpo(*a, pairs(32), **k)}


class At(TrainerCallback):
    def __init__(self, event, step, action):
        setattr(self, event, lambda _, state, __, model, **___: action(model) if state.global_step == step else None)


def four_steps(tiny):
    rows = write_jsonl("rows.jsonl", completions(40))
    return {"model_name_or_path": tiny, "train_file": rows, "output_dir": "out", "max_steps": 4, "logging_steps": 1}
