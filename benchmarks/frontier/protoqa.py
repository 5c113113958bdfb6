"""ProtoQA against its human answer clusters: one pass over the questions, of which the first half is plain NLL."""

import random

from .cause import diagnose
from .coverage import Task, compare, fit, grid
from .size import sized
from .training import read_rows, write_rows

MODEL, SEEDS, VALIDATION_QUESTIONS, RATE = "HuggingFaceTB/SmolLM2-135M", sized((0, 1, 2), (0, 1)), sized(64, 4), 5e-4
TRAINING = {"per_device_train_batch_size": 160, "group_by_prompt": True, "num_train_epochs": 1, "warmup_steps": 3}
SWEEP = {"num_samples": sized(100, 8), "max_new_tokens": 6, "stop": ["\n"], "batch_size": 1200, "num_blocks": 0}
TRIALS = {
    "nll": grid("nll", None, [None], [RATE, 2 * RATE]),
    "c_div": [
        *grid("c_div", "c_div_alpha", [1.2], [RATE]),
        *grid("c_div", "c_div_alpha", [1.5], [RATE], max_token_weight=10),
    ],
    "truncr": grid("truncr", "trunc_fraction", [0.25, 0.5], [RATE], trunc_window=640),
    "gem": grid("gem", "gem_beta", [0.7, 0.5], [RATE]),
    "rare_in_text": grid("rare_in_text", "strength", [0.5, 1.0], [RATE]),
    "truncr_per_prompt": grid("truncr_per_prompt", "strength", [0.25, 0.5], [RATE]),
    "branch_gem": grid("branch_gem", "branch_beta", [0.7, 0.5], [RATE]),
}


def split(folder, data):
    questions = read_rows(f"{data}/protoqa_train_clusters.jsonl")
    held_out = random.Random(0).sample(questions, VALIDATION_QUESTIONS)
    write_rows(folder / "validation.jsonl", held_out)
    rows, asked = read_rows(f"{data}/protoqa_train.jsonl"), {each["prompt"] for each in held_out}
    prompts = sorted({row["prompt"] for row in rows} - asked)
    for seed in SEEDS:
        first = set(random.Random(seed).sample(prompts, len(prompts) // 2))
        taken = first | asked
        write_rows(folder / f"first-{seed}.jsonl", [row for row in rows if row["prompt"] in first])
        write_rows(folder / f"second-{seed}.jsonl", [row for row in rows if row["prompt"] not in taken])
    return {"train": len(prompts), "validation": len(held_out)}


def study(jobs, data):
    jobs.run("protoqa/data", split, data=str(data))
    files = jobs.path("protoqa/data")
    start = {"model": MODEL, "lora_r": 16, "learning_rate": RATE, "lr_scheduler_type": "constant_with_warmup"}
    jobs.run_all(
        {
            f"protoqa/start-{seed}": (
                fit,
                TRAINING | start | {"train_file": f"{files}/first-{seed}.jsonl", "seed": seed},
            )
            for seed in SEEDS
        }
    )

    def training(seed):
        model = jobs.path(f"protoqa/start-{seed}/model")
        return TRAINING | {"model": model, "train_file": f"{files}/second-{seed}.jsonl", "seed": seed}

    sweeps = {
        "validation": SWEEP | {"eval_file": f"{files}/validation.jsonl", "seed": 0},
        "test": SWEEP | {"eval_file": f"{data}/protoqa_test_clusters.jsonl", "seed": 100},
    }
    temperatures = (0.35, 0.5, 0.62, 0.75, 0.88, 1.05)
    compared = compare(jobs, Task("protoqa", SEEDS[0], SEEDS, TRIALS, training, sweeps, temperatures))
    return compared | diagnose(
        jobs, "protoqa", compared, f"{files}/validation.jsonl", most_prompts=VALIDATION_QUESTIONS
    )
