"""The models that are cured: fine-tuned as people do, with one answer a prompt, several epochs and LoRA."""

import math
import random
from typing import NamedTuple

from benchmarks.frontier.size import sized
from benchmarks.frontier.training import dpo_trainer, read_rows, sft_trainer

MODEL, SEEDS = "HuggingFaceTB/SmolLM2-135M", sized((0, 1, 2), (0,))
TRAINING_PROMPTS, EPOCHS = sized(480, 4), sized(4, 2)
TRAINING = {"model_init_kwargs": {"dtype": "bfloat16"}, "save_strategy": "epoch", "save_only_model": True}


class Recipe(NamedTuple):
    task: str
    batch: int
    rate: float

    def checkpoint(self, epoch):
        return f"checkpoint-{epoch * math.ceil(TRAINING_PROMPTS / self.batch)}"


RECIPES = {
    "protoqa": Recipe("protoqa", 8, 1e-3),
    "comve": Recipe("comve", 16, 5e-4),
}


def protoqa_questions(data):
    """The development questions, of which the first are trained on and the rest held out."""
    questions = read_rows(f"{data}/protoqa_train_clusters.jsonl")
    return random.Random(0).sample(questions, len(questions))


def held_out_protoqa(data, count):
    """The search's own constants were chosen on the 120 questions that this passes over."""
    rest = protoqa_questions(data)[TRAINING_PROMPTS + sized(120, 0) :]
    return (read_rows(f"{data}/protoqa_test_clusters.jsonl") + rest)[:count]


def fine_tune(folder, data, task, batch, rate, seed):
    """The seed draws each prompt's one answer, the order of the rows and the adapter."""
    rows = read_rows(f"{data}/{task}_train.jsonl")
    one_each = {row["prompt"]: row for row in random.Random(seed).sample(rows, len(rows))}
    if task == "protoqa":
        prompts = [each["prompt"] for each in protoqa_questions(data)[:TRAINING_PROMPTS]]
    else:
        prompts = random.Random(0).sample(sorted(one_each), TRAINING_PROMPTS)
    settings = {"lora_r": 16, "loss_type": "nll", "learning_rate": rate, "num_train_epochs": EPOCHS, "seed": seed}
    settings["per_device_train_batch_size"] = batch
    trainer = sft_trainer(folder / "run", MODEL, [one_each[each] for each in prompts], **TRAINING, **settings)
    trainer.train()
    trainer.save_model()


def align(folder, data, start):
    """Plain DPO, which goes on training the adapter of `start`."""
    pairs = random.Random(1).sample(read_rows(f"{data}/comve_pairs_train.jsonl"), sized(320, 4))
    settings = {"loss_type": ["sigmoid"], "beta": 0.1, "learning_rate": 2e-4, "num_train_epochs": sized(3, 2)}
    trainer = dpo_trainer(
        folder / "run", start, pairs, drift_steps=0, per_device_train_batch_size=16, **TRAINING, **settings
    )
    trainer.train()
    trainer.save_model()


def trained(jobs, data):
    """The folder of each run, by recipe and seed."""
    runs = {f"{name}/{seed}": each._asdict() | {"seed": seed} for name, each in RECIPES.items() for seed in SEEDS}
    jobs.run_all({f"{name}/train": (fine_tune, {"data": data, **settings}) for name, settings in runs.items()})
    first_epoch = jobs.path(f"comve/0/train/run/{RECIPES['comve'].checkpoint(1)}")
    jobs.run("dpo/0/train", align, data=data, start=first_epoch)
    return {name: jobs.path(f"{name}/train/run") for name in [*runs, "dpo/0"]}
