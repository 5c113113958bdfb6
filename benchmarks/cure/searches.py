"""`search: true` on each run, as a user would start it."""

import random
import re
import time
from dataclasses import replace

from benchmarks.frontier.size import sized
from benchmarks.frontier.training import read_rows, write_rows
from trl_coverage import SweepConfig, run_sweep

from .models import held_out_protoqa

COMMON = {"dtype": "bfloat16", "stop": ["\n"], "batch_size": 512, "num_blocks": 0}
KEYS = {
    "protoqa": {"num_samples": sized(16, 2), "max_new_tokens": 6, "variety": False},
    "comve": {"num_samples": sized(8, 2), "max_new_tokens": sized(24, 2), "variety": False},
    "dpo": {"num_samples": sized(8, 2), "max_new_tokens": sized(24, 2), "min_precision": 0.8, "reshape": False},
}
SMALLER = sized({}, {"temperatures": [1], "blends": [0.5], "min_p": [0, 0.1]})


def held_out_rows(data, task):
    if task == "protoqa":
        return held_out_protoqa(data, sized(300, 4))
    rows = read_rows(f"{data}/comve_test.jsonl")
    count = sized(100 if task == "comve" else 48, 4)
    chosen = set(random.Random(0).sample(sorted({row["prompt"] for row in rows}), count))
    return [{"prompt": each} for each in chosen] if task == "dpo" else [row for row in rows if row["prompt"] in chosen]


def search(folder, data, task, run, seed):
    """The plain sweep goes first, to be timed. The search reuses its samples, and scores them again."""
    write_rows(folder / "held_out.jsonl", held_out_rows(data, task))
    paths = {
        "model_name_or_path": run,
        "eval_file": str(folder / "held_out.jsonl"),
        "output_dir": str(folder / "sweep"),
    }
    config, began = SweepConfig(**paths, **COMMON, **KEYS[task], seed=seed), time.process_time()
    run_sweep(replace(config, temperatures=SMALLER.get("temperatures")))
    plain = time.process_time() - began
    found = run_sweep(replace(config, search=True, **SMALLER))
    return {"search": found["search"], "variety": found.get("variety"), "time": (time.process_time() - began) / plain}


def search_jobs(runs, data):
    """From each run's folder, by its recipe and seed."""
    return {
        f"{name}/search": (search, {"data": data, "task": re.split("[-/]", name)[0], "run": run, "seed": int(name[-1])})
        for name, run in runs.items()
    }
