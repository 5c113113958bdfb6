"""The demo's task. Each seed draws its own data and weights, and the seed that tunes is none of those that test."""

from collections import defaultdict

import numpy as np

from trl_coverage.demo.task import END, PROMPT, TOKENS_PER_SAMPLE, Multiplication

from .coverage import Task, compare, fit, grid, sweep
from .size import sized
from .training import read_rows, write_rows

TUNING_SEED, SEEDS, ROWS = 100, sized((0, 1, 2, 3, 4), (0, 1)), sized(30_000, 64)
BUDGET, BUDGETS, PRECISION = sized(1000, 8), sized((100, 300, 1000, 3000, 10_000), (4, 8)), 0.95
RATE = 1e-3
TRAINING = {"per_device_train_batch_size": 256, "dataset_kwargs": {"skip_prepare_dataset": True}}
START_STEPS, STEPS = sized((900, 300), (1, 1))
TRIALS = {
    "nll": grid("nll", None, [None], (3e-4, RATE, 3e-3)),
    "truncr": grid("truncr", "trunc_fraction", [0.25, 0.5, 0.75], [RATE], trunc_window=1024),
    "c_div": [
        *grid("c_div", "c_div_alpha", [1.4, 2.0], [RATE]),
        *grid("c_div", "c_div_alpha", [2.0], [RATE], max_token_weight=10),
    ],
    "lambda_pr": [
        *grid("lambda_pr", "pr_gamma", [0.1], [RATE], pr_lambda=0.9),
        *grid("lambda_pr", "pr_gamma", [0.1, 0.01], [RATE], pr_lambda=0.1),
    ],
    "gem": grid("gem", "gem_beta", [0.7, 0.5, 0.3], [RATE]),
    "rare_in_text": grid("rare_in_text", "strength", [0.5, 0.75, 1.0], [RATE]),
    # The precision losses are no rivals for recall, and get one setting each.
    "trunc": grid("trunc", "trunc_fraction", [0.25], [RATE], trunc_window=1024),
    "gold": grid("gold", None, [None], [RATE]),
    "tailr": grid("tailr", "tailr_gamma", [0.1], [RATE]),
    "dft": grid("dft", None, [None], [RATE]),
}


def prepare(folder, seed, rows, **settings):
    task = Multiplication()
    equations, tokenizer = task.draw(rows, seed), task.tokenizer()
    tokens = tokenizer([f"{PROMPT}{equation}{END}" for equation in equations])["input_ids"]
    write_rows(folder / "train.jsonl", [{"input_ids": each} for each in tokens])
    write_rows(folder / "references.jsonl", [task.references()])
    for part in (task.model(seed), tokenizer):
        part.save_pretrained(folder / "random")
    fit(folder, str(folder / "random"), folder / "train.jsonl", seed=seed, **settings)
    return [task.ceiling(equations, budget) for budget in BUDGETS]


def sweep_with_budgets(folder, **settings):
    """Also recall at other budgets, from disjoint blocks of the same samples."""
    frontier, valid, drawn = sweep(folder, **settings), set(Multiplication().equations()), defaultdict(dict)
    for record in read_rows(folder / "samples.jsonl")[1:]:
        drawn[record["temperature"]][record["sample_index"]] = record["text"]

    def recall(texts, budget):
        blocks = [range(start, start + budget) for start in range(0, len(texts) - budget + 1, budget)]
        return np.mean([len(valid.intersection(texts[at] for at in block)) for block in blocks]) / len(valid)

    by_budget = [[recall(drawn[each], budget) for each in frontier["temperatures"]] for budget in BUDGETS]
    return frontier | {"recall_by_budget": by_budget}


def study(jobs, data):
    start = TRAINING | {"max_steps": START_STEPS, "learning_rate": 3e-3, "lr_scheduler_type": "constant", "rows": ROWS}
    ceilings = jobs.run_all(
        {f"multiplication/start-{seed}": (prepare, start | {"seed": seed}) for seed in (*SEEDS, TUNING_SEED)}
    )

    def training(seed):
        folder = jobs.path(f"multiplication/start-{seed}")
        own = {"model": f"{folder}/model", "train_file": f"{folder}/train.jsonl", "seed": seed, "max_steps": STEPS}
        return TRAINING | own

    settings = {
        "eval_file": jobs.path(f"multiplication/start-{TUNING_SEED}/references.jsonl"),
        "num_samples": BUDGET,
        "max_new_tokens": TOKENS_PER_SAMPLE,
        "batch_size": 10_000,
        "seed": 0,
    }
    task = Task(
        *("multiplication", TUNING_SEED, SEEDS, TRIALS, training, {"validation": settings, "test": settings}),
        temperatures=(0.4, 0.7, 0.95, 1.15, 1.4, 1.65, 1.95, 2.3, 2.8),
        precision=PRECISION,
        sweep=sweep_with_budgets,
    )
    return compare(jobs, task) | {"ceilings": list(ceilings.values())[: len(SEEDS)], "budgets": BUDGETS}
