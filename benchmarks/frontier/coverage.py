"""One protocol for every coverage task: tune each loss on validation with one seed, then test it with all seeds."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trl_coverage.errors import TrainingError
from trl_coverage.studies.sweep.analyses.frontier.choice import weights_at_precision
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep

from .candidates import CANDIDATES
from .size import sized
from .training import read_rows, series, sft_trainer

OURS = {*CANDIDATES, "branch_gem"}
LOGGED = ("nll", "grad_norm", "coverage/kept_fraction", "coverage/effective_fraction")


@dataclass
class Task:
    name: str
    tuning_seed: int
    seeds: tuple
    trials: dict  # by method, the settings to try
    training: object  # from a seed, to the model, the file and the settings that all methods share
    sweeps: dict  # for `validation` and `test`, the sweep's settings
    temperatures: tuple
    precision: float | None = None  # to compare at; by default NLL's at its best temperature
    sweep: object = None  # a job to use in the place of `sweep`


def fit(folder, model, train_file, loss_type="nll", strength=None, embedding_model=None, **settings):
    if loss_type in CANDIDATES:
        settings["kind"] = partial(CANDIDATES[loss_type], strength=strength, embedding_model=embedding_model)
    else:
        settings |= {"loss_type": loss_type}
    if loss_type == "c_div":
        settings.setdefault("max_token_weight", None)  # as published, unless a trial sets a cap
    trainer = sft_trainer(folder, model, read_rows(train_file), **settings)
    stopped = {}
    try:
        trainer.train()
    except TrainingError as error:  # no seed is dropped: the model is measured as it was left
        stopped = {"stopped": str(error)}
    trainer.save_model(str(folder / "model"))
    return series(trainer, *LOGGED) | stopped


def sweep(folder, **settings):
    """The frontier over all of the file. A sweep's own two halves are pooled, since here the files are the splits."""
    result = run_sweep(SweepConfig(output_dir=str(folder), variety=False, **settings))
    counts = [result["num_prompts"][half] for half in ("selection", "test")]
    frontier = {"temperatures": [point["temperature"] for point in result["points"]]}
    for name in ("precision", "recall"):
        halves = [result["selection"][name], [point["figures"][name]["value"] for point in result["points"]]]
        frontier[name] = np.average(halves, axis=0, weights=counts).tolist()
    return frontier


def recall_at(frontier, precision):
    """Zero for a frontier that stays below that precision."""
    if max(frontier["precision"]) < precision - 1e-12:
        return 0.0
    return float(weights_at_precision(np.array(frontier["precision"]), precision) @ frontier["recall"])


def compare(jobs, task):
    fewest = {method: each[:1] for method, each in task.trials.items() if method in {"nll", *OURS}}
    task = sized(task, replace(task, trials=fewest, temperatures=task.temperatures[-2:]))

    def arm(method, trial, seed):
        return f"{task.name}/{method}-{trial}-{seed}"

    def train(arms):
        return jobs.run_all({arm(m, t, seed): (fit, task.training(seed) | task.trials[m][t]) for m, t, seed in arms})

    def measure(arms, split):
        def job(method, trial, seed):
            scale = _flattening(task.trials[method][trial])
            settings = task.sweeps[split] | {
                "model_name_or_path": jobs.path(f"{arm(method, trial, seed)}/model"),
                "temperatures": [round(scale * each, 3) for each in task.temperatures],
            }
            return task.sweep or sweep, settings | {"seed": settings["seed"] + seed}

        frontiers = jobs.run_all({f"{arm(*each)}/{split}": job(*each) for each in arms})
        return dict(zip(arms, frontiers.values(), strict=True))

    tried = [(method, trial, task.tuning_seed) for method, each in task.trials.items() for trial in range(len(each))]
    train(tried)
    validation = measure(tried, "validation")
    chosen, best_at = _choose(task, validation)

    final = [(method, trial, seed) for seed in task.seeds for method, trial in chosen.items()]
    logs = train(final)
    test = measure(final, "test")
    return {
        "precision": task.precision,
        "tuning": [{"method": m, "settings": task.trials[m][t], **each} for (m, t, _), each in validation.items()],
        "methods": {
            method: {
                "settings": task.trials[method][trial],
                "best_at": best_at[method],
                "frontiers": [test[method, trial, seed] for seed in task.seeds],
                "logs": [logs[arm(method, trial, seed)] for seed in task.seeds],
                "folders": [arm(method, trial, seed) for seed in task.seeds],
            }
            for method, trial in chosen.items()
        },
    }


def _choose(task, validation):
    """Each method's trial, and the place in its grid of its best temperature.

    Of our own variants only the best goes on to the test, and only if it is ahead of NLL.
    """
    nll = max((each for (method, *_), each in validation.items() if method == "nll"), key=lambda f: max(f["recall"]))
    target = task.precision or nll["precision"][int(np.argmax(nll["recall"]))]
    scores, chosen, best_at = {}, {}, {}
    for (method, trial, _), frontier in validation.items():
        precision, recall = np.array(frontier["precision"]), np.array(frontier["recall"])
        score = max(recall_at(frontier, target), recall[precision >= target].max(initial=0)), precision.max()
        if method not in scores or score > scores[method]:
            scores[method], chosen[method], best_at[method] = score, trial, int(recall.argmax())
    ahead = max(OURS & set(chosen), key=lambda method: (scores[method], method))
    dropped = OURS - {ahead} if scores[ahead] > scores["nll"] else OURS
    return {method: trial for method, trial in chosen.items() if method not in dropped}, best_at


def _flattening(settings):
    """What to multiply the temperatures by, for a model that its loss has already flattened."""
    by_loss = {
        "c_div": lambda: 1 / settings["c_div_alpha"] ** 0.75,
        "gem": lambda: settings["gem_beta"],
        "branch_gem": lambda: settings["branch_beta"] ** 0.6,
    }
    return by_loss.get(settings["loss_type"], lambda: 1)()


def grid(loss_type, key, values, rates, **fixed):
    return [
        {"loss_type": loss_type, **({key: value} if key else {}), "learning_rate": rate, **fixed}
        for value in values
        for rate in rates
    ]
