"""The models that are cured: fine-tuned as people do, with one answer a prompt, several epochs and LoRA."""

import random

from benchmarks.frontier.size import sized
from benchmarks.frontier.training import dpo_trainer, read_rows, sft_trainer

MODEL, SEEDS = "HuggingFaceTB/SmolLM2-135M", sized((0, 1, 2), (0,))
TRAINING_PROMPTS, BATCH, EPOCHS = sized(480, 4), sized(16, 4), sized(4, 2)
TRAINING = {
    "per_device_train_batch_size": BATCH,
    "model_init_kwargs": {"dtype": "bfloat16"},
    "save_strategy": "epoch",
    "save_only_model": True,
}


def protoqa_questions(data):
    """The development questions, of which the first are trained on and the rest held out."""
    questions = read_rows(f"{data}/protoqa_train_clusters.jsonl")
    return random.Random(0).sample(questions, len(questions))


def fine_tune(folder, data, task, seed):
    """The seed draws each prompt's one answer, the order of the rows and the adapter."""
    rows = read_rows(f"{data}/{task}_train.jsonl")
    one_each = {row["prompt"]: row for row in random.Random(seed).sample(rows, len(rows))}
    if task == "protoqa":
        prompts = [each["prompt"] for each in protoqa_questions(data)[:TRAINING_PROMPTS]]
    else:
        prompts = random.Random(0).sample(sorted(one_each), TRAINING_PROMPTS)
    settings = {"lora_r": 16, "loss_type": "nll", "learning_rate": 5e-4, "num_train_epochs": EPOCHS, "seed": seed}
    trainer = sft_trainer(folder / "run", MODEL, [one_each[each] for each in prompts], **TRAINING, **settings)
    trainer.train()
    trainer.save_model()


def align(folder, data, start):
    """Plain DPO, which goes on training the adapter of `start`."""
    pairs = random.Random(1).sample(read_rows(f"{data}/comve_pairs_train.jsonl"), sized(320, 4))
    settings = {"loss_type": ["sigmoid"], "beta": 0.1, "learning_rate": 2e-4, "num_train_epochs": sized(3, 2)}
    trainer = dpo_trainer(folder / "run", start, pairs, drift_steps=0, **TRAINING, **settings)
    trainer.train()
    trainer.save_model()


def trained(jobs, data):
    """The folder of each run, by task and seed."""
    runs = {f"{task}/{seed}": (task, seed) for task in ("protoqa", "comve") for seed in SEEDS}
    jobs.run_all({f"{name}/train": (fine_tune, {"data": data, "task": t, "seed": s}) for name, (t, s) in runs.items()})
    first_epoch = jobs.path(f"comve/0/train/run/checkpoint-{TRAINING_PROMPTS // BATCH}")
    jobs.run("dpo/0/train", align, data=data, start=first_epoch)
    return {name: jobs.path(f"{name}/train/run") for name in [*runs, "dpo/0"]}
