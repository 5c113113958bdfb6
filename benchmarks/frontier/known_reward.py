"""Cal-DPO's controlled test: a model continues review openings, and a classifier's log-odds is the true reward.

The pairs are model-labelled. Each label is drawn from the Bradley-Terry model, under which DPO's own optimum has the
true reward gaps too.
"""

import random
import re
from functools import cache
from itertools import product

import numpy as np
import torch
import transformers
from scipy.special import expit

import trl_coverage

from .size import sized
from .training import device, dpo_trainer, load, log_likelihoods, read_rows, series, sft_trainer, write_rows

MODEL, CLASSIFIER = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SEEDS, NEW_TOKENS, HELD_OUT_OPENINGS = sized((0, 1, 2), (0, 1)), 20, sized(32, 4)
LEADS = ("", "Overall, ", "I thought ", "Honestly, ", "To me, ", "In the end, ")
SUBJECTS = (
    *("the movie", "this film", "the acting", "the plot", "the script", "the ending", "the cast", "the sequel"),
    *("the story", "the dialogue", "the soundtrack", "this comedy", "the direction", "this thriller"),
)
# Each pair of betas asks for log-ratios of about one nat, and of about five.
METHODS = {
    "DPO": [{"loss_type": ["sigmoid"], "beta": beta} for beta in (1.0, 0.1)],
    "Cal-DPO, fixed targets": [{"loss_type": ["cal_dpo"], "beta": beta} for beta in (0.5, 0.1)],
    "Cal-DPO, known rewards": [
        {"loss_type": ["cal_dpo"], "beta": beta, "reward_columns": ["chosen_reward", "rejected_reward"]}
        for beta in (4.0, 1.0)
    ],
}
TRAINING = {"lora_r": 16, "learning_rate": 1e-3, "per_device_train_batch_size": 8, "num_train_epochs": 1}


def study(jobs, data):
    start = jobs.run("known_reward/start", prepare, pairs_per_opening=4)
    arms = [
        (method, settings, seed)
        for seed in SEEDS
        for method, each in METHODS.items()
        for settings in sized(each, each[:1])
    ]
    results = jobs.run_all(
        {
            f"known_reward/{_slug(method)}-{settings['beta']}-{seed}": (
                align,
                {"start": jobs.path("known_reward/start"), "seed": seed, **TRAINING, **settings},
            )
            for method, settings, seed in arms
        }
    )
    runs = [
        {"method": method, "beta": settings["beta"], "seed": seed, **result}
        for (method, settings, seed), result in zip(arms, results.values(), strict=True)
    ]
    return {"start": start, "runs": runs}


def _slug(name):
    return re.sub(r"\W+", "_", name).lower()


def openings():
    """Those to train on, and those held out."""
    every = [f"{lead}{subject} {verb}" for lead, subject, verb in product(LEADS, SUBJECTS, ("is", "was"))]
    every = random.Random(0).sample([text[0].upper() + text[1:] for text in every], len(every))
    return every[HELD_OUT_OPENINGS : sized(None, 12)], every[:HELD_OUT_OPENINGS]


@cache
def _classifier():
    model = transformers.AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    return model.to(device()).eval(), transformers.AutoTokenizer.from_pretrained(CLASSIFIER)


@torch.no_grad()
def true_rewards(texts):
    (model, tokenizer), rewards = _classifier(), []
    positive = model.config.label2id["POSITIVE"]
    for start in range(0, len(texts), 16):
        logits = model(
            **tokenizer(texts[start : start + 16], padding=True, return_tensors="pt").to(model.device)
        ).logits
        rewards += (logits[:, positive] - logits[:, 1 - positive]).tolist()
    return rewards


def prepare(folder, pairs_per_opening):
    """Teach the model to end after one sentence, and draw the pairs from that model: it is the reference."""
    (seen, held_out), (model, tokenizer) = openings(), load(MODEL)
    drawn = trl_coverage.sample(model, tokenizer, seen, num_samples=4, max_new_tokens=NEW_TOKENS - 4, stop=[".", "\n"])
    sentences = [each for each in drawn if "." in tokenizer.decode(each.token_ids[-1])]
    rows = [{"prompt": seen[each.prompt_index], "completion": f"{each.text}."} for each in sentences]
    trainer = sft_trainer(folder, MODEL, rows, **TRAINING)
    trainer.train()
    model = trainer.model.merge_and_unload().eval()
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")

    rng, rewards = random.Random(0), []
    for name, prompts in [("train", seen), ("held_out", held_out)]:
        drawn = trl_coverage.sample(
            model, tokenizer, prompts, num_samples=2 * pairs_per_opening, max_new_tokens=NEW_TOKENS, seed=1
        )
        rewards = true_rewards([prompts[each.prompt_index] + each.text for each in drawn])
        scored = list(zip(drawn, rewards, strict=True))
        pairs = [
            _pair(prompts[one[0].prompt_index], one, other, rng)
            for one, other in zip(scored[::2], scored[1::2], strict=True)
            if one[0].finish_reason == other[0].finish_reason == "eos" and one[0].text != other[0].text
        ]
        write_rows(folder / f"{name}.jsonl", pairs)
    counts = {f"{name}_pairs": len(read_rows(folder / f"{name}.jsonl")) for name in ("train", "held_out")}
    return {"reward": float(np.mean(rewards)), **counts}


def _pair(prompt, one, other, rng):
    (chosen, high), (rejected, low) = (one, other) if rng.random() < expit(one[1] - other[1]) else (other, one)
    texts = {"prompt": prompt, "chosen": chosen.text, "rejected": rejected.text}
    return texts | {"chosen_reward": high, "rejected_reward": low}


def align(folder, start, seed, **settings):
    pairs = {name: read_rows(f"{start}/{name}.jsonl") for name in ("train", "held_out")}
    trainer = dpo_trainer(folder, f"{start}/model", pairs["train"], seed=seed, drift_steps=0, **settings)
    trainer.train()
    model, tokenizer = trainer.model.eval(), trainer.processing_class

    def reference(prompts, completions):
        with model.disable_adapter():
            return np.array(log_likelihoods(model, prompts, completions))

    def implicit_and_true(rows):
        sides = [(row, side) for row in rows for side in ("chosen", "rejected")]
        prompts = tokenizer([row["prompt"] for row, _ in sides])["input_ids"]
        completions = tokenizer([row[side] + tokenizer.eos_token for row, side in sides])["input_ids"]
        ratios = log_likelihoods(model, prompts, completions) - reference(prompts, completions)
        true = [[row["chosen_reward"], row["rejected_reward"]] for row in rows]
        return {"implicit": (settings["beta"] * ratios).reshape(-1, 2).tolist(), "true": true}

    prompts = openings()[1]
    drawn = trl_coverage.sample(model, tokenizer, prompts, num_samples=6, max_new_tokens=NEW_TOKENS, seed=10 + seed)
    asked = [prompts[each.prompt_index] for each in drawn]
    under_reference = reference(tokenizer(asked)["input_ids"], [each.token_ids for each in drawn])
    return {
        "reward": float(np.mean(true_rewards([a + each.text for a, each in zip(asked, drawn, strict=True)]))),
        "kl": float(np.mean([each.logprob for each in drawn] - under_reference)),
        "held_out": implicit_and_true(pairs["held_out"]),
        "train": implicit_and_true(random.Random(0).sample(pairs["train"], sized(48, 4))),
        "examples": [a + each.text for a, each in zip(asked[::24], drawn[::24], strict=True)],
        **series(trainer, "loss"),
    }
