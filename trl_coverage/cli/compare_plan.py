"""From one recipe and its flags to each run of a comparison, and the search that follows it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from pydantic import JsonValue

from trl_coverage.data.files import first_row, read_rows
from trl_coverage.data.names import find_column
from trl_coverage.errors import SetupError, refuse
from trl_coverage.objectives.sft import OBJECTIVES
from trl_coverage.studies.compare.collecting import Trial
from trl_coverage.studies.sweep.config import SweepConfig

from . import dpo, sft
from .recipe import Recipe, parse_recipe
from .training import Job, checked_args, keys_of, read_training_recipe

JOBS: dict[str, Job] = {"sft": sft.JOB, "dpo": dpo.JOB}
HELD_OUT = "held_out.jsonl"
_SWEEP_KEYS = {each.name for each in fields(SweepConfig)}
_OURS_TO_SET = ("seed", "output_dir", "run_name", "resume_from_checkpoint", "overwrite_output_dir", "push_to_hub")
# Keys of both kinds, which mean the same to a search.
_HANDED_ON = ("dtype", "attn_implementation", "load_in_4bit", "trust_remote_code", "prompt_column", "completion_column")
_CHECKPOINTS = {"save_strategy": "steps", "save_steps": "0.25"}  # for the search to try

Keys = dict[str, JsonValue]


@dataclass(frozen=True)
class PlannedRun:
    variant: str
    trial: Trial
    recipe: Recipe
    sweep: SweepConfig


@dataclass(frozen=True)
class Plan:
    job: Job
    key: str
    runs: list[PlannedRun]  # a seed at a time


def plan(keys: Keys, flags: list[str], vary: str, seeds: int, folder: Path, command: str | None) -> Plan:
    """Every run's recipe is checked before any starts."""
    key, _, listed = vary.partition("=")
    key, values = key.strip().replace("-", "_"), [each.strip() for each in listed.split(",")]
    if len(values) < 2 or not all(values):
        raise SetupError(f"`--vary` needs a key and two values or more, as in loss_type=nll,gem; got {vary!r}.")
    by_name = dict(_by_name(flags))
    job = JOBS[command or _command_for(keys | {name: [*words[1:]] for name, words in by_name.items()}, key, values)]
    of_search = _SWEEP_KEYS - keys_of(job)
    if key in _OURS_TO_SET or key in of_search:
        raise SetupError(f"`{key}` cannot be varied: the variants must differ in how they are trained.")

    own = {name: value for name, value in keys.items() if name not in of_search}
    own = {"ddp_timeout": str(24 * 3600)} | own  # the other ranks wait while the first one scores
    own = own if {*own, *by_name} & set(_CHECKPOINTS) else _CHECKPOINTS | own
    search_flags = [word for name, words in by_name.items() if name in of_search for word in words]
    own_flags = [word for name, words in by_name.items() if name not in of_search for word in words]
    searching = parse_recipe("compare", [SweepConfig], search_flags, {n: v for n, v in keys.items() if n in of_search})
    refuse(searching.problems)
    given = read_training_recipe(job, own_flags, own)
    if given["load_best_model_at_end"] or key == "load_best_model_at_end":
        raise SetupError(
            "Remove `load_best_model_at_end`. It would choose on the test prompts; the search chooses apart."
        )
    pinned = ["--data_seed", str(given["seed"])] * (given["test_split_size"] is not None and given["data_seed"] is None)

    pinned += [
        "--coverage_eval",
        str(given["coverage_eval"]),
    ]  # as a flag, it leaves `coverage_eval_file` to the search

    runs = []
    for seed in range(given["seed"], given["seed"] + seeds):
        for name, value in zip(_names(values), values, strict=True):
            place = folder / re.sub(r"[^\w.+=-]+", "_", f"{key}={name}") / f"seed-{seed}"
            trial = Trial(seed, place / "run", place / "sweep")
            forced = [
                *pinned,
                f"--{key}",
                *re.split(r"\+(?=[a-z])", value),
                "--seed",
                str(seed),
                "--push_to_hub",
                "false",
            ]
            forced += ["--output_dir", str(trial.run), "--run_name", f"{name}, seed {seed}"]
            recipe = read_training_recipe(job, [*own_flags, *forced, "--resume_from_checkpoint", "true"], own)
            refuse(recipe.problems)
            runs.append(PlannedRun(name, trial, recipe, _sweep_for(recipe, searching, trial, folder)))
    if len({run.trial.run for run in runs}) < len(runs):
        raise SetupError(f"The values of `--vary` are too alike to name a folder each: {listed}.")
    for run in runs[: len(values)]:
        checked_args(job, run.recipe)
    return Plan(job, key, runs)


def _by_name(flags: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag with the words that follow it."""
    starts = [at for at, word in enumerate(flags) if word.startswith("--") or not at]
    for start, end in zip(starts, [*starts[1:], len(flags)], strict=False):
        flag, *value = flags[start].split("=", 1)
        yield flag.lstrip("-").replace("-", "_"), [flag, *value, *flags[start + 1 : end]]


def _names(values: Sequence[str]) -> list[str]:
    """A value may come twice, to see what chance alone does. The verdict is then the second one's."""
    seen, names = Counter[str](), []
    for at, value in enumerate(values):
        seen[value] += bool(at)
        names.append(
            value + (" (first)" * (value in values[1:]) if not at else f" ({seen[value]})" * (seen[value] > 1))
        )
    return names


def _command_for(keys: Keys, key: str, values: Sequence[str]) -> str:
    loss = values[0] if key == "loss_type" else keys.get("loss_type")
    if loss:
        return "sft" if (loss[0] if isinstance(loss, list) else loss) in OBJECTIVES else "dpo"
    if {*keys, key} & (keys_of(dpo.JOB) - keys_of(sft.JOB)):
        return "dpo"
    if not isinstance(files := keys.get("train_file"), str | list):
        raise SetupError("Say whether this recipe is for `--trainer sft` or `--trainer dpo`.")
    return (
        "dpo"
        if find_column("rejected", first_row(read_rows([*map(str, files)] if isinstance(files, list) else files)).row)
        else "sft"
    )


def _sweep_for(recipe: Recipe, searching: Recipe, trial: Trial, folder: Path) -> SweepConfig:
    """What the recipe says of its coverage callback holds for the search too, unless that has its own key."""
    given = recipe.values
    of_callback = {
        name.removeprefix("coverage_"): value for name, value in given.items() if name.startswith("coverage_")
    }
    values = {name: value for name, value in of_callback.items() if name in _SWEEP_KEYS}
    values |= {name: given[name] for name in _HANDED_ON if name in given}
    if "chosen_column" in given:
        values["completion_column"] = given["chosen_column"]
    if files := values.get("eval_file") or given.get("eval_file"):
        if isinstance(files, dict):
            raise SetupError("A comparison needs one held-out set. Name it with `coverage_eval_file`.")
        values["eval_file"] = files
    elif recipe["test_split_size"] is not None:
        values = {name: value for name, value in values.items() if not name.endswith("_column")}
        values["eval_file"] = str(folder / HELD_OUT)
    elif recipe["dataset_name"]:
        values |= {name: recipe[name] for name in ("dataset_name", "dataset_config", "dataset_test_split")}
    else:
        raise SetupError(
            "A comparison needs held-out prompts: set `eval_file`, `coverage_eval_file` or `test_split_size`."
        )
    values |= {"search": True, "whole_frontier": True} | searching.values
    config = SweepConfig(**values)
    # The variants of a seed draw from the same random streams, which sharpens their difference.
    return replace(config, model_name_or_path=str(trial.run), output_dir=str(trial.sweep), seed=trial.seed)
