"""From one recipe and its flags to each run of a comparison, and the search that follows it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path

from trl_coverage.data.files import first_row, read_rows
from trl_coverage.data.names import find_column
from trl_coverage.errors import SetupError, refuse
from trl_coverage.objectives.sft import OBJECTIVES
from trl_coverage.studies.compare.collecting import Trial, trial_in
from trl_coverage.studies.sweep.after_training import sweep_keys_in
from trl_coverage.studies.sweep.config import SweepConfig

from . import dpo, sft
from .compare_variants import BY_NAME, Keys, Variant, Variation, variation_of
from .recipe import Recipe, parse_recipe
from .recipe_file import VARIANTS
from .training import Job, checked_args, keys_of, read_training_recipe

JOBS: dict[str, Job] = {"sft": sft.JOB, "dpo": dpo.JOB}
HELD_OUT = "held_out.jsonl"
_SWEEP_KEYS = {each.name for each in fields(SweepConfig)}
_OURS_TO_SET = ("seed", "output_dir", "run_name", "resume_from_checkpoint", "overwrite_output_dir", "push_to_hub")
_CHECKPOINTS = {"save_strategy": "steps", "save_steps": "0.25"}  # for the search to try
_CHOOSES_ON_TEST = "Remove `load_best_model_at_end`. It would choose on the test prompts; the search chooses apart."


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


def plan(keys: Keys, flags: list[str], vary: str | None, seeds: int, folder: Path, command: str | None) -> Plan:
    """Every run's recipe is checked before any starts."""
    variation, by_name = variation_of(vary, keys.get(VARIANTS)), dict(_by_name(flags))
    keys = {name: value for name, value in keys.items() if name != VARIANTS}
    job = JOBS[command or _command_for(keys, flags, variation)]
    of_search = _SWEEP_KEYS - keys_of(job)
    refuse(_variation_problems(variation, by_name, of_search))

    search_flags = [word for name, words in by_name.items() if name in of_search for word in words]
    searching = parse_recipe("compare", [SweepConfig], search_flags, {n: v for n, v in keys.items() if n in of_search})
    refuse(searching.problems)
    own = {name: value for name, value in keys.items() if name not in of_search}
    own = {"ddp_timeout": str(24 * 3600)} | own  # the other ranks wait while the first one scores
    own_flags = [word for name, words in by_name.items() if name not in of_search for word in words]
    given = {
        each.name: read_training_recipe(job, own_flags + each.flags, own | each.keys) for each in variation.variants
    }

    runs, first_seed = [], given[variation.variants[0].name]["seed"]
    for seed, variant in product(range(first_seed, first_seed + seeds), variation.variants):
        trial, its_keys = trial_in(folder, variation.key, variant.name, seed), own | variant.keys
        saving = {} if {*its_keys, *by_name} & set(_CHECKPOINTS) else _CHECKPOINTS
        its_flags = [*own_flags, *_flags_of(variant, trial, given[variant.name])]
        recipe = read_training_recipe(job, its_flags, saving | its_keys)
        refuse([*recipe.problems, *[_CHOOSES_ON_TEST] * bool(recipe["load_best_model_at_end"])])
        runs.append(PlannedRun(variant.name, trial, recipe, _sweep_for(recipe, searching, trial, folder)))
    if len({run.trial.run for run in runs}) < len(runs):
        names = ", ".join(each.name for each in variation.variants)
        raise SetupError(f"The variants' names are too alike to give each a folder: {names}.")
    for run in runs[: len(variation.variants)]:
        checked_args(job, run.recipe)
    return Plan(job, variation.key, runs)


def _variation_problems(variation: Variation, flags: Collection[str], of_search: set[str]) -> Iterator[str]:
    for key in sorted(variation.varied):
        if key in _OURS_TO_SET or key in of_search:
            yield f"`{key}` cannot be varied: the variants must differ in how they are trained."
        elif key in flags and variation.key == BY_NAME:
            yield f"`--{key}` would replace what the recipe's `{VARIANTS}` set it to. Change it there."


def _flags_of(variant: Variant, trial: Trial, given: Recipe) -> list[str]:
    forced = {
        "seed": trial.seed,
        "output_dir": trial.run,
        "run_name": f"{variant.name}, seed {trial.seed}",
        "push_to_hub": False,
        "resume_from_checkpoint": True,
    }
    pinned = {"coverage_eval": given["coverage_eval"]}  # as a flag, it leaves `coverage_eval_file` to the search
    if given["test_split_size"] is not None and given["data_seed"] is None:
        pinned["data_seed"] = given["seed"]
    before, after = ([f"--{name}={value}" for name, value in each.items()] for each in (pinned, forced))
    return [*before, *variant.flags, *after]


def _by_name(flags: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag with the words that follow it."""
    starts = [at for at, word in enumerate(flags) if word.startswith("--") or not at]
    for start, end in zip(starts, [*starts[1:], len(flags)], strict=False):
        flag, *value = flags[start].split("=", 1)
        yield flag.lstrip("-").replace("-", "_"), [flag, *value, *flags[start + 1 : end]]


def _command_for(recipe: Keys, flags: list[str], variation: Variation) -> str:
    first = variation.variants[0]
    keys = recipe | first.keys | {name: [*words[1:]] for name, words in _by_name([*flags, *first.flags])}
    loss = keys.get("loss_type")
    if loss:
        return "sft" if (loss[0] if isinstance(loss, list) else loss) in OBJECTIVES else "dpo"
    if {*keys, *variation.varied} & (keys_of(dpo.JOB) - keys_of(sft.JOB)):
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
    values = sweep_keys_in(recipe.values)
    if files := values.get("eval_file"):
        if isinstance(files, dict):
            raise SetupError("A comparison needs one held-out set. Name it with `coverage_eval_file`.")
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
