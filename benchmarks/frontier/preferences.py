"""The models that preference training starts from, and screening its losses with one seed on validation."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers

from trl_coverage.sampling.merging import merged
from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL
from trl_coverage.scoring.prompts_alone import PromptsAlone
from trl_coverage.scoring.table import score_prompts
from trl_coverage.scoring.variety.meter import VarietyMeter
from trl_coverage.scoring.variety.reward import RewardModel
from trl_coverage.scoring.variety.soundness import Asked
from trl_coverage.studies.compare.training import History
from trl_coverage.studies.setup import read_prompts
from trl_coverage.studies.sweep.config import SweepConfig

from .runs import TUNING_SEED, checkpoints, compare_all, draw, in_bfloat16, load, recipe_keys, train
from .size import sized
from .training import device, read_rows

RATES, SEEDS = sized((3e-4, 1.2e-3), (3e-4,)), sized((42, 43, 44), (42,))
LOSSES = {
    "dpo": {"loss_type": ["sigmoid"]},
    "dpo_nll": {"loss_type": ["sigmoid", "sft"]},
    "cal_dpo": {"loss_type": ["cal_dpo"]},
}
TUNED = {
    "comve_pairs": LOSSES | {"spl": {"loss_type": ["sigmoid"], "beta": 0.2, "run_name": "spl"}},
    "imdb_pairs": LOSSES,  # where DPO loses no variety
}


@in_bfloat16
def start_model(folder, recipe):
    train(folder, "sft", "comve_one", train_file=f"data/{recipe}/start.jsonl", num_train_epochs=1, seed=TUNING_SEED)
    model, tokenizer = load(folder / "run")
    for part in (merged(model), tokenizer):
        part.save_pretrained(folder / "model")


@in_bfloat16
def reward_model(folder):
    """MiniLM, taught to tell ComVE's right explanations from its wrong ones, on pairs that no policy trains on."""
    transformers.set_seed(TUNING_SEED)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_EMBEDDING_MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(DEFAULT_EMBEDDING_MODEL, num_labels=1)
    optimizer = torch.optim.AdamW(model.to(device()).train().parameters(), 1e-4, fused=True)

    def rewards(pairs):
        texts = [f"{row['prompt']} {row[side].strip()}" for row in pairs for side in ("chosen", "rejected")]
        return model(**tokenizer(texts, padding=True, return_tensors="pt").to(model.device)).logits.view(-1, 2)

    pairs = read_rows("data/comve_pairs/reward.jsonl")[:2400]
    for start in range(0, len(pairs), 16):
        chosen, rejected = rewards(pairs[start : start + 16]).T
        torch.nn.functional.softplus(torch.cat([-chosen, rejected])).mean().backward()
        optimizer.param_groups[0]["lr"] = 1e-4 * (1 - start / len(pairs))
        optimizer.step()
        optimizer.zero_grad()
    for part in (model.eval(), tokenizer):
        part.save_pretrained(folder / "model")
    with torch.no_grad():
        chosen, rejected = rewards(read_rows("data/comve_pairs/validation.jsonl")).T
    return {"accuracy": (chosen > rejected).float().mean().item()}


@in_bfloat16
def trial(folder, recipe, **changes):
    """Half way and at the end: what the drift probe saw on validation pairs, and what the samples were like."""
    pairs, batch = f"data/{recipe}/validation.jsonl", int(recipe_keys(recipe)["per_device_train_batch_size"])
    half = sized(len(read_rows(f"data/{recipe}/train.jsonl")) // batch // 2, 1)
    changes |= {"eval_file": pairs, "drift_num_pairs": len(read_rows(pairs)), "drift_steps": half, "save_steps": half}
    train(folder, "dpo", recipe, seed=TUNING_SEED, **changes)
    return [_probed(each) | generations(folder, recipe, each, "validation") for each in checkpoints(folder)]


@in_bfloat16
def final(folder, recipe, run=None, **changes):
    """The same on test, at the end of `run`, or of a new one."""
    if run is None:
        run = train(folder, "dpo", recipe, save_strategy="no", **changes).args.output_dir
    return _probed(run) | generations(folder, recipe, run, "test")


def _probed(run):
    return History.read(Path(run)).measurements()[-1]


@in_bfloat16
def generations(_, recipe, model, split):
    """At T = 1. `sound` is the default judge's, which knows nothing of the reward."""
    prompts, meter, reward = _judges(recipe, split)
    drawn = {each.id: [] for each in prompts}
    for each in draw(load(model), recipe, [each.content for each in prompts]):
        # Reviews run far past the limit, so one that is cut off is no worse for it.
        drawn[prompts[each.prompt_index].id].append(replace(each, finish_reason="stop") if "imdb" in recipe else each)
    table = score_prompts(PromptsAlone(), prompts, lambda prompt: drawn[prompt.id], meter)
    rewards = np.concatenate(reward.rewards([Asked(p, [each.text.strip() for each in drawn[p.id]]) for p in prompts]))
    means = {name: np.mean([each.figures[name] for each in table.values()]) for name in ("sound", "distinct")}
    examples = [drawn[each.id][0].text for each in prompts[:6]]
    return means | {"reward": rewards.mean(), "rewarded": (rewards >= 0).mean(), "examples": examples}


@cache
def _judges(recipe, split):
    config = SweepConfig(eval_file=f"data/{recipe}/{split}_prompts.jsonl")
    prompts = read_prompts(config)
    meter = VarietyMeter(config, PromptsAlone(), prompts, DEFAULT_EMBEDDING_MODEL, device())
    return prompts, meter, RewardModel(recipe_keys(recipe)["reward_model"], 0, device())


def study(jobs, _):
    """ComVE is compared with a search. IMDb loses no variety that a search could bring back, and is read at T = 1."""

    def of_starts(stage, split):
        settings = {each: {"recipe": each, "model": f"start/{each}/model", "split": split} for each in TUNED}
        return {f"{stage}/{each}/start": (generations, own) for each, own in settings.items()}

    starts = {f"start/{each}": (start_model, {"recipe": each}) for each in TUNED}
    found = jobs.run_all(starts | {"start/comve_reward": (reward_model, {})})
    trials = {
        f"screen/{recipe}/{name}-{at}": (trial, {"recipe": recipe, "learning_rate": rate, **settings})
        for recipe, losses in TUNED.items()
        for name, settings in losses.items()
        for at, rate in enumerate(RATES)
    }
    found |= jobs.run_all(of_starts("screen", "validation") | trials)
    compared = compare_all(jobs, "comve_pairs")
    of_compared = {
        f"test/comve_pairs/{variant['name']}-{each['seed']}": (final, {"recipe": "comve_pairs", "run": each["run"]})
        for variant in compared["comve_pairs"]["variants"]
        for each in variant["seeds"]
    }
    new = {
        f"test/imdb_pairs/{name}-{seed}": (final, {"recipe": "imdb_pairs", "seed": seed, **settings})
        for seed in SEEDS
        for name, settings in LOSSES.items()
    }
    return {"compared": compared, "jobs": found | jobs.run_all(of_starts("test", "test") | of_compared | new)}
