"""A small calibration: one-letter answers, of which a tiny model gets some right."""

import json
from pathlib import Path

from .data import write_jsonl

QUIZ = [
    {"prompt": f"{n}?", "completion": "abcdefgh"[n % 8], "answers": list("abcdefghijklmnop"), "topic": f"t{n % 12}"}
    for n in range(60)
]


def quiz_keys(model, folder="."):
    return {
        "model_name_or_path": model,
        "eval_file": write_jsonl(Path(folder, "quiz.jsonl"), QUIZ),
        "output_dir": str(Path(folder, "out")),
        "as_chat": False,
        "max_new_tokens": 1,
        "num_samples": 6,
        "clustering": "exact_match",
        "group_column": "topic",
        "batch_size": 16,
    }


def study(folder="out"):
    return json.loads(Path(folder, "calibration_study.json").read_text())
