"""`search: true` on each run, as a user would start it."""

import random
import time

import numpy as np

from benchmarks.frontier.size import sized
from benchmarks.frontier.training import read_rows, write_rows
from trl_coverage import SweepConfig
from trl_coverage.compat.swapping import swapped
from trl_coverage.core.intervals import Estimate, pseudo_values, t_interval
from trl_coverage.report.text import percent
from trl_coverage.studies.compare.crossed import Crossed
from trl_coverage.studies.sweep import run as sweeping
from trl_coverage.studies.sweep.analyses.frontier.choice import weights_at_precision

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
        return held_out_protoqa(data, sized(432, 4))
    rows = read_rows(f"{data}/comve_test.jsonl")
    count = sized(100 if task == "comve" else 48, 4)
    chosen = set(random.Random(0).sample(sorted({row["prompt"] for row in rows}), count))
    return [{"prompt": each} for each in chosen] if task == "dpo" else [row for row in rows if row["prompt"] in chosen]


def search(folder, data, task, run, seed):
    """Its time is a multiple of that of the plain sweep with which it begins."""
    write_rows(folder / "held_out.jsonl", held_out_rows(data, task))
    paths = {
        "model_name_or_path": run,
        "eval_file": str(folder / "held_out.jsonl"),
        "output_dir": str(folder / "sweep"),
    }
    beyond, marks = sweeping.search_beyond, [time.process_time()]
    with swapped(sweeping, search_beyond=lambda *given: marks.append(time.process_time()) or beyond(*given)):
        found = sweeping.run_sweep(SweepConfig(**paths, **COMMON, **KEYS[task], **SMALLER, seed=seed, search=True))
    ratio = (time.process_time() - marks[0]) / (marks[1] - marks[0])
    return {"search": found["search"], "variety": found.get("variety"), "time": ratio}


def over_seeds(found):
    """The mean gain at the best temperature's precision, over seeds and prompts. A run with no winner gains nothing."""

    def gain(mean):
        return float(mean[1, :-1] @ weights_at_precision(mean[0, :-1], mean[0, -1]) - mean[1, -1])

    count, units = found[0]["best_temperature"]["num_prompts"], [each["units"] for each in found]
    gains = [
        pseudo_values(np.stack([u["precision"], u["recall"]], axis=1), gain) if u else np.zeros(count) for u in units
    ]
    plain = np.mean([each["best_temperature"]["figures"]["recall"]["value"] for each in found])
    if len(found) < 2:
        return "one seed"
    these = percent(Estimate(*t_interval(np.mean(gains, axis=0))), "+")
    any_seed = percent(Crossed.of(np.array(gains)).estimate(), "+")
    return f"{these} for these models, {any_seed} on {100 * plain:.1f}, over {len(found)} seeds"


def search_jobs(runs, data):
    """From each run's folder, by its recipe and seed."""
    return {
        f"{name}/search": (search, {"data": data, "task": name.partition("/")[0], "run": run, "seed": int(name[-1])})
        for name, run in runs.items()
    }
