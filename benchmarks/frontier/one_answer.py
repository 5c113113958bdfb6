"""Ideas for data with one answer a prompt: screened with one seed on validation, and the best of each task tested."""

from collections import defaultdict
from functools import cache

import numpy as np

from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL, Embedder
from trl_coverage.scoring.variety.judge import Judge
from trl_coverage.scoring.variety.soundness import Asked, Soundness
from trl_coverage.studies.setup import read_prompts
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.scoring import scorer_for

from . import candidates
from .runs import TUNING_SEED, checkpoints, compare_all, draw, in_bfloat16, load, recipe_keys, train
from .size import sized
from .training import device, read_rows, write_rows

MIN_P, TEMPERATURES = 0.1, sized((0.5, 0.85, 1.2), (1.0,))
RECIPES = sized(("comve_one", "protoqa_one", "e2e_one"), ("comve_one",))
TRIALS = {
    "nll-0": {},
    "nll-1": {"rate_factor": 2.5},
    "gem-0": {"loss_type": "gem", "gem_beta": 0.7},
    "gem-1": {"loss_type": "gem", "gem_beta": 0.4},
    "c_div-1": {"loss_type": "c_div", "c_div_alpha": 1.5},
    "fork_gem-0": {"loss_type": "fork_gem", "branch_beta": 0.5},
    "opening_gem-0": {"loss_type": "opening_gem", "branch_beta": 0.5},
    "modes-1": {"modes": 6},
    "own_samples-0": {"own_samples": True},
    "own_samples-1": {"own_samples": True, "loss_type": sized("branch_gem", "nll")},
}
LEFT_OUT = {("protoqa_one", "opening_gem-0")}  # with answers of a token or two, that is GEM
# E2E's trials cost most, so it gets only the ideas that did best on the other two.
LEFT_OUT |= {("e2e_one", name) for name in TRIALS if name not in ("nll-0", "gem-0", "fork_gem-0", "own_samples-1")}


@in_bfloat16
def own_samples(folder, recipe):
    """The teacher is NLL's first epoch, since the base model does not know the task's format."""
    keys = recipe_keys(recipe)
    prompts, rows = read_prompts(SweepConfig(eval_file=keys["train_file"])), read_rows(keys["train_file"])
    by_text = {str(each): each for each in prompts}
    model, texts = load(checkpoints(folder.parent / "nll-0")[0]), [row["prompt"] for row in rows]
    samples = draw(model, recipe, texts, num_samples=2, temperatures=[1.2], top_k=20, top_p=0.8)
    judge = Soundness(Judge(SweepConfig.judge_model, device()), Embedder(DEFAULT_EMBEDDING_MODEL))
    more = [*candidates.with_own_samples(rows, samples, lambda at, own: judge([Asked(by_text[texts[at]], own)])[0])]
    write_rows(folder / "train.jsonl", more)
    return len(more) / len(rows)


@in_bfloat16
def trial(folder, recipe, rate_factor=1, modes=0, own_samples=False, **changes):
    """The frontier of its first epoch and of its last."""
    keys = recipe_keys(recipe) | changes
    changes |= {"seed": TUNING_SEED, "learning_rate": rate_factor * float(keys["learning_rate"])}
    if modes:
        rows = candidates.with_modes(read_rows(keys["train_file"]), modes, Embedder(DEFAULT_EMBEDDING_MODEL))
        write_rows(folder / "train.jsonl", rows)
        changes["train_file"] = folder / "train.jsonl"
    if own_samples:
        changes |= {"train_file": folder.parent / "samples/train.jsonl", "group_by_prompt": True}
        changes |= {"per_device_train_batch_size": 2 * int(keys["per_device_train_batch_size"]), "num_train_epochs": 2}
    temperatures = [round(_flattening(changes) * each, 2) for each in TEMPERATURES]
    with candidates.as_gem(changes.get("loss_type"), lambda: load(keys["model_name_or_path"])[0]) as loss:
        train(folder, "sft", recipe, **changes | {"loss_type": loss or "nll"})
    first, *_, last = checkpoints(folder)
    return [_frontier(load(each, keys["dtype"]), recipe, temperatures, modes) for each in (first, last)]


def _frontier(model, recipe, temperatures, modes):
    """With modes, a prompt's samples are spread evenly over them."""
    keys = recipe_keys(recipe)
    scorer, prompts = _scorer(keys["coverage_eval_file"].replace("test", "validation"))
    budget, ways, drawn = int(keys["num_samples"]), modes or 1, defaultdict(list)
    for mode in range(ways):
        texts = [candidates.in_mode(each.content, mode) if modes else each.content for each in prompts]
        share = len(range(mode, budget, ways))
        for each in draw(model, recipe, texts, temperatures=temperatures, min_p=MIN_P, num_samples=share, seed=mode):
            drawn[each.temperature, each.prompt_index].append(each)
    scores = [[scorer.score(prompt, drawn[t, at]).figures for at, prompt in enumerate(prompts)] for t in temperatures]
    means = {name: [np.mean([each[name] for each in own]) for own in scores] for name in ("precision", "recall")}
    return {"temperatures": temperatures, **means}


@cache
def _scorer(path):
    config = SweepConfig(eval_file=path, variety=False)
    prompts = read_prompts(config)
    scorer = scorer_for(config, prompts)
    return scorer, scorer.usable(prompts)


def _flattening(settings):
    """What to multiply the temperatures by, for a model that its loss has already flattened."""
    beta = settings.get("branch_beta", 0.5)
    by_loss = {
        "c_div": settings.get("c_div_alpha", 1) ** -0.75,
        "gem": settings.get("gem_beta", 1) ** 0.8,
        "fork_gem": beta**0.4,
        "opening_gem": beta**0.3,
        "branch_gem": beta**0.3,
    }
    return by_loss.get(settings.get("loss_type"), 1)


def study(jobs, _):
    def run(names):
        wanted = [(recipe, name) for recipe in RECIPES for name in names if (recipe, name) not in LEFT_OUT]
        found = jobs.run_all({f"screen/{r}/{name}": (trial, {"recipe": r, **TRIALS[name]}) for r, name in wanted})
        return [
            {"recipe": recipe, "name": name, "settings": TRIALS[name], "frontiers": each}
            for (recipe, name), each in zip(wanted, found.values(), strict=True)
        ]

    run(["nll-0"])
    jobs.run_all({f"screen/{each}/samples": (own_samples, {"recipe": each}) for each in RECIPES})
    return {"screened": run(TRIALS), "compared": compare_all(jobs, *RECIPES)}
