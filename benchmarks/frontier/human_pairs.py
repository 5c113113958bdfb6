"""DPO, DPO plus NLL and Cal-DPO on PandaLM's human pairs, each from a model fine-tuned on the chosen answers."""

import random
from itertools import pairwise, product

import numpy as np
from transformers import TrainerCallback

import trl_coverage
from trl_coverage.training.callbacks.drift import drift_metrics
from trl_coverage.training.callbacks.stored_state import restore

from .coverage import fit
from .size import sized
from .small_model import save_small_model
from .training import dpo_trainer, load, log_likelihoods, read_rows, series, write_rows

SEEDS, BETAS = sized((0, 1, 2), (0, 1)), (0.1, 0.5)
METHODS = {"DPO": ["sigmoid"], "DPO + NLL": ["sigmoid", "sft"], "Cal-DPO": ["cal_dpo"]}
VALIDATION_SHARE, LONGEST = 0.15, 800  # characters of a prompt and one answer
START = {"learning_rate": 5e-5, "per_device_train_batch_size": 8, "num_train_epochs": 1}
TRAINING = START | {
    "learning_rate": 1e-5,
    "warmup_steps": 0.1,
    "max_length": None,
    "drift_steps": 6,
    "drift_num_pairs": 32,
}
GENERATION = {"num_samples": 6, "max_new_tokens": sized(64, 8), "batch_size": 256}


def split(folder, data, longest):
    parts = {part: [_plain(row) for row in read_rows(f"{data}/pandalm_{part}.jsonl")] for part in ("train", "test")}
    parts = {part: [row for row in rows if _length(row) <= longest] for part, rows in parts.items()}
    vocabulary = save_small_model(folder, {text for rows in parts.values() for row in rows for text in _texts(row)})
    prompts = sorted({row["prompt"] for row in parts["train"]})
    held_out = set(random.Random(0).sample(prompts, round(VALIDATION_SHARE * len(prompts))))
    parts["validation"] = [row for row in parts["train"] if row["prompt"] in held_out]
    parts["train"] = [row for row in parts["train"] if row["prompt"] not in held_out]
    chosen = sorted({(row["prompt"], row["chosen"]) for row in parts["train"]})
    parts["chosen"] = [{"prompt": prompt, "completion": completion} for prompt, completion in chosen]
    for part, rows in parts.items():
        write_rows(folder / f"{part}.jsonl", rows)
    return {"vocabulary": vocabulary} | {part: len(rows) for part, rows in parts.items()}


def _plain(row):
    answers = {side: f" {row[side][0]['content']}" for side in ("chosen", "rejected")}
    return {"prompt": f"Task: {row['prompt'][0]['content']}\nAnswer:", **answers}


def _texts(row):
    return [row["prompt"] + row[side] for side in ("chosen", "rejected")]


def _length(row):
    return max(map(len, _texts(row)))


class _Alerts(TrainerCallback):
    step = None

    def on_step_end(self, args, state, control, **_):
        if self.step is None and restore(state, "drift")["alerted"]:
            self.step = state.global_step


def align(folder, files, start, seed, **settings):
    rows, alerts = {part: read_rows(f"{files}/{part}.jsonl") for part in ("train", "validation", "test")}, _Alerts()
    trainer = dpo_trainer(folder, start, rows["train"], seed=seed, held_out=rows["validation"], **settings)
    trainer.add_callback(alerts)
    trainer.train()
    models = trainer.model.eval(), load(start)[0], trainer.processing_class
    return {
        "validation": _rewards(*models, rows["validation"]),
        "test": _rewards(*models, rows["test"]) | _variety(*models, rows["test"], seed),
        **series(trainer, "drift/chosen_per_token"),
        "alerted": alerts.step,
    }


def before(folder, files, start, seed):
    model, tokenizer = load(start)
    return {"validation": {}, "test": _variety(model, model, tokenizer, read_rows(f"{files}/test.jsonl"), seed)}


def _rewards(policy, reference, tokenizer, rows):
    """In nats, not scaled by beta, so that methods compare."""
    sides = [(row["prompt"], row[side] + tokenizer.eos_token) for row in rows for side in ("chosen", "rejected")]
    prompts, completions = (tokenizer(list(each))["input_ids"] for each in zip(*sides, strict=True))
    ratios = np.subtract(*(log_likelihoods(model, prompts, completions) for model in (policy, reference))).reshape(
        -1, 2
    )
    lengths = np.array([len(each) for each in completions]).reshape(-1, 2)
    figures = drift_metrics(ratios, np.zeros_like(ratios), lengths[:, 0], beta=1)
    return {
        **{name: figures[f"drift/{name}"] for name in ("chosen", "rejected", "chosen_below_zero", "chosen_per_token")},
        "accuracy": float((ratios[:, 0] > ratios[:, 1]).mean()),
        "longer_wins": float(np.mean(np.sign(lengths[:, 0] - lengths[:, 1])) / 2 + 0.5),
    }


def _variety(policy, reference, tokenizer, rows, seed):
    prompts = sorted({row["prompt"] for row in rows})
    drawn = trl_coverage.sample(policy, tokenizer, prompts, seed=seed, **GENERATION)
    bigrams = [
        [pair for each in drawn if each.prompt_index == at for pair in pairwise(each.token_ids)]
        for at in range(len(prompts))
    ]
    asked, tokens = (
        tokenizer([prompts[each.prompt_index] for each in drawn])["input_ids"],
        [each.token_ids for each in drawn],
    )
    own, count = sum(each.logprob for each in drawn), sum(map(len, tokens))
    return {
        "distinct_bigrams": sum(len(set(each)) for each in bigrams) / sum(map(len, bigrams)),
        "entropy": -own / count,
        "kl_per_token": (own - sum(log_likelihoods(reference, asked, tokens))) / count,
        "length": count / len(drawn),
    }


def study(jobs, data):
    sizes, files = jobs.run("human_pairs/data", split, data=str(data), longest=LONGEST), jobs.path("human_pairs/data")
    start = START | {"model": f"{files}/model", "train_file": f"{files}/chosen.jsonl"}
    jobs.run_all({f"human_pairs/start-{seed}": (fit, start | {"seed": seed}) for seed in SEEDS})
    work, labels = {}, []
    for seed in SEEDS:
        shared = {"files": files, "start": jobs.path(f"human_pairs/start-{seed}/model"), "seed": seed}
        work[f"human_pairs/before-{seed}"] = before, shared
        labels.append({"seed": seed, "method": "SFT start"})
        for (method, loss_type), beta in product(METHODS.items(), BETAS):
            settings = TRAINING | shared | {"loss_type": loss_type, "beta": beta}
            work[f"human_pairs/{'+'.join(loss_type)}-{beta}-{seed}"] = align, settings
            labels.append({"seed": seed, "method": method, "beta": beta})
    return sizes | {"runs": [label | result for label, result in zip(labels, jobs.run_all(work).values(), strict=True)]}
