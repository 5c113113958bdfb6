"""E2E's restaurant descriptions, scored by nearest hit. Both of its files are pooled, and split again by prompt.

All seeds go on from one NLL model, so they differ only in the rows of the last steps and in the samples.
"""

import random

from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL

from .cause import diagnose
from .coverage import Task, compare, fit, grid
from .size import sized
from .small_model import save_small_model
from .training import read_rows, write_rows

SEEDS, VALIDATION_PROMPTS, TEST_PROMPTS, FEWEST_REFERENCES = sized(((0, 1, 2), 60, 80, 5), ((0, 1), 4, 4, 5))
TRAINING = {"per_device_train_batch_size": 32, "group_by_prompt": True, "warmup_steps": 5}
START = {"learning_rate": 5e-4, "lr_scheduler_type": "constant_with_warmup", "num_train_epochs": 2, "seed": 100}
STEPS, RATE = sized(120, 1), 3e-4
SWEEP = {"num_samples": sized(8, 4), "max_new_tokens": sized(56, 4), "batch_size": 256, "seed": 0, "num_blocks": 0}
TEMPERATURES = (0.3, 0.5, 0.65, 0.8, 1.0)
TRIALS = {
    "nll": grid("nll", None, [None], (RATE, 2 * RATE)),
    "branch_gem": grid("branch_gem", "branch_beta", [0.5, 0.25], [RATE]),
    "c_div": grid("c_div", "c_div_alpha", [1.2, 1.5], [RATE], max_token_weight=10),
    "truncr": grid("truncr", "trunc_fraction", [0.25, 0.5], [RATE]),
    "gem": grid("gem", "gem_beta", [0.7, 0.5], [RATE]),
    "rare_in_meaning": grid("rare_in_meaning", "strength", [1.0, 2.0], [RATE], embedding_model=DEFAULT_EMBEDDING_MODEL),
    "truncr_per_prompt": grid("truncr_per_prompt", "strength", [0.25, 0.5], [RATE]),
}


def split(folder, data, validation, test):
    by_prompt, every = {}, read_rows(f"{data}/e2e_train.jsonl") + read_rows(f"{data}/e2e_test.jsonl")
    for row in every:
        by_prompt.setdefault(row["prompt"], []).append(row)
    rich = [prompt for prompt, rows in by_prompt.items() if len(rows) >= FEWEST_REFERENCES]
    held_out = random.Random(0).sample(rich, validation + test)
    splits = {"validation": held_out[:validation], "test": held_out[validation:]}
    splits["train"] = [prompt for prompt in by_prompt if prompt not in held_out]
    for name, prompts in splits.items():
        write_rows(folder / f"{name}.jsonl", [row for prompt in prompts for row in by_prompt[prompt]])
    vocabulary = save_small_model(folder, [row["prompt"] + row["completion"] for row in every])
    return {"vocabulary": vocabulary} | {name: len(prompts) for name, prompts in splits.items()}


def study(jobs, data):
    jobs.run("e2e/data", split, data=str(data), validation=VALIDATION_PROMPTS, test=TEST_PROMPTS)
    files = jobs.path("e2e/data")
    shared = TRAINING | {"train_file": f"{files}/train.jsonl"}
    jobs.run("e2e/start", fit, model=f"{files}/model", **shared, **START)

    def training(seed):
        return shared | {"model": jobs.path("e2e/start/model"), "seed": seed, "max_steps": STEPS}

    sweeps = {part: SWEEP | {"eval_file": f"{files}/{part}.jsonl"} for part in ("validation", "test")}
    compared = compare(jobs, Task("e2e", SEEDS[0], SEEDS, TRIALS, training, sweeps, TEMPERATURES))
    return compared | diagnose(jobs, "e2e", compared, f"{files}/validation.jsonl", most_prompts=VALIDATION_PROMPTS)
