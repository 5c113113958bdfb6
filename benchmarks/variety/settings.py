"""The settings that are ranked: a base, a lightly trained and an over-trained model, each from greedy to junk."""

import random
from dataclasses import dataclass

import torch
import transformers
from peft import PeftModel

import trl_coverage
from benchmarks.frontier.size import sized
from benchmarks.frontier.training import load, read_rows, sft_trainer, write_rows

MODEL = "HuggingFaceTB/SmolLM2-135M"
TEMPERATURES = sized((0, 0.3, 0.6, 0.9, 1.2, 1.6, 2.5), (0, 1, 2))
TRAINING_PROMPTS, BATCH, EPOCHS = sized(240, 4), sized(16, 4), sized(6, 2)
STAGES = ("base", "light", "over")
SPLITS = ("validation", "test")


@dataclass(frozen=True)
class Task:
    held_out: dict  # for each split: the file, and how many of its prompts
    num_samples: int
    max_new_tokens: int


TASKS = {
    "protoqa": Task({"validation": ("protoqa_train_clusters", 32), "test": ("protoqa_test_clusters", 52)}, 8, 6),
    "comve": Task({"validation": ("comve_validation", 12), "test": ("comve_test", 40)}, 8, 20),
}


def held_out_rows(data, task, split):
    name, count = TASKS[task].held_out[split]
    rows = read_rows(f"{data}/{name}.jsonl")
    chosen = set(random.Random(0).sample(sorted({row["prompt"] for row in rows}), sized(count, 4)))
    return [row for row in rows if row["prompt"] in chosen]


def train(folder, data, task):
    """As people do: one answer a prompt, LoRA, many epochs. The first epoch's end is the lightly trained model."""
    asked = {row["prompt"] for split in SPLITS for row in held_out_rows(data, task, split)}
    rows = {row["prompt"]: row for row in read_rows(f"{data}/{task}_train.jsonl") if row["prompt"] not in asked}
    trainer = sft_trainer(
        folder,
        MODEL,
        random.Random(0).sample([*rows.values()], TRAINING_PROMPTS),
        lora_r=16,
        loss_type="nll",
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        model_init_kwargs={"dtype": "bfloat16"},
        save_strategy="epoch",
        save_only_model=True,
    )
    trainer.train()
    return {"light": f"checkpoint-{TRAINING_PROMPTS // BATCH}", "over": f"checkpoint-{trainer.state.global_step}"}


def draw(folder, data, task, split, adapter):
    model, tokenizer = load(MODEL)
    if adapter:
        model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    prompts = sorted({row["prompt"] for row in held_out_rows(data, task, split)})
    transformers.set_seed(0)
    samples = trl_coverage.sample(
        model.to(torch.bfloat16),
        tokenizer,
        prompts,
        temperatures=TEMPERATURES,
        num_samples=TASKS[task].num_samples,
        max_new_tokens=TASKS[task].max_new_tokens,
        stop=["\n"],
        batch_size=448,
    )
    place = ("temperature", "sample_index", "text", "finish_reason")
    rows = [{"prompt": prompts[each.prompt_index], **{name: getattr(each, name) for name in place}} for each in samples]
    write_rows(folder / "samples.jsonl", rows)
    return len(rows)


def samples_of(jobs, data, task, split):
    """The file of each stage's samples."""
    trained = jobs.run(f"{task}/train", train, data=data, task=task)
    adapters = {"base": None} | {stage: jobs.path(f"{task}/train/{name}") for stage, name in trained.items()}
    common = {"data": data, "task": task, "split": split}
    jobs.run_all({f"{task}/{split}-{stage}": (draw, common | {"adapter": adapters[stage]}) for stage in STAGES})
    return {stage: jobs.path(f"{task}/{split}-{stage}/samples.jsonl") for stage in STAGES}
