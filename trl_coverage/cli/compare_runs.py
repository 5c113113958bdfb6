"""Carrying out a comparison's plan on every rank. What an earlier try finished is kept."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Sized
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from accelerate import PartialState
from accelerate.utils import release_memory

from trl_coverage.compat.model_internals import unsharded_loading
from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.ranks import held_by_first_rank, on_first_rank
from trl_coverage.core.terminal import printable
from trl_coverage.data.loading import Data
from trl_coverage.errors import SetupError, refuse
from trl_coverage.report.to_folder import refuse_report_clashes
from trl_coverage.studies.compare.collecting import Trial, collect
from trl_coverage.studies.compare.result import COMPARISON_FILE
from trl_coverage.studies.output import refuse_other_runs
from trl_coverage.studies.setup import join_ranks, read_prompts
from trl_coverage.studies.sweep.config import DEFAULT_NUM_SAMPLES
from trl_coverage.studies.sweep.design import default_blocks
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.scoring import scorer_for

from .compare_plan import HELD_OUT, Plan, PlannedRun
from .report import present
from .run_folder import is_finished_as
from .training import train_as
from .training_data import coverage_prompts, load_splits
from .training_model import inspect_model

MOST_PLAIN_SWEEPS = 3.5  # a search, and its winner at every cooler temperature


def carry_out(plan: Plan, folder: Path, dry_run: bool) -> None:
    ranks, output, first = join_ranks(), OutputFolder(folder, "comparison"), plan.runs[0].recipe
    with held_by_first_rank(output.locked()):
        ranks.print(on_first_rank(lambda: _check_and_price(plan, output)), flush=True)
        if dry_run:
            return
        os.environ.setdefault("WANDB_RUN_GROUP", folder.resolve().name)
        os.environ.setdefault("WANDB_PROJECT", first["project"])
        began, trials = time.monotonic(), defaultdict[str, list[Trial]](list)
        for done, run in enumerate(plan.runs):
            left = timedelta(seconds=round((time.monotonic() - began) / max(done, 1) * (len(plan.runs) - done)))
            place = f"Run {done + 1} of {len(plan.runs)}: {plan.key} {run.variant}, seed {run.trial.seed}."
            ranks.print(printable(f"\n{place}" + f" About {left} left." * bool(done)), flush=True)
            _train_and_search(plan, run)
            trials[run.variant].append(run.trial)
        on_first_rank(lambda: output.write(COMPARISON_FILE.name, COMPARISON_FILE.text(collect(plan.key, trials))))
        if ranks.is_main_process:
            present([folder], folder, report_to="wandb" if "wandb" in first["report_to"] else "none")
    PartialState().destroy_process_group()


def _train_and_search(plan: Plan, run: PlannedRun) -> None:
    afresh = run.recipe["overwrite_output_dir"]
    if afresh or not on_first_rank(lambda: is_finished_as(run.recipe)):
        run.recipe.values["resume_from_checkpoint"] = not afresh
        train_as(plan.job, run.recipe).accelerator.free_memory()
    release_memory()
    with unsharded_loading():
        run_sweep(replace(run.sweep, overwrite_output_dir=afresh))
    PartialState().wait_for_everyone()


def _check_and_price(plan: Plan, output: OutputFolder) -> str:
    """All that a search would refuse after the first training, and a sentence on the cost."""
    refuse_other_runs(output.path, COMPARISON_FILE.name)
    output.refuse_clashes(COMPARISON_FILE.name, HELD_OUT)
    refuse_report_clashes(output.path, [])
    for run in plan.runs:
        inspect_model(run.recipe)
    recipe, sweep = plan.runs[0].recipe, plan.runs[0].sweep
    columns = plan.job.columns(recipe)
    train_data, held_out = load_splits(recipe, columns)
    if sweep.eval_file == str(output.path / HELD_OUT):
        (prompts,) = coverage_prompts(recipe, columns, held_out).values()
        rows = ({**row, "prompt": p.content, **p.template_columns()} for p in prompts for row in p.rows)
        output.write(HELD_OUT, "".join(json.dumps(row, default=str) + "\n" for row in rows))
    refuse(sweep.problems())
    if any(run.sweep.eval_file != sweep.eval_file for run in plan.runs):
        raise SetupError("Every variant must be tested on the same prompts.")
    prompts = read_prompts(sweep)
    count = len(scorer_for(sweep, prompts).usable(prompts, sweep.num_prompts))
    blocks = default_blocks(count) if sweep.num_blocks is None else sweep.num_blocks
    samples = count * (2 * blocks or 1) * (sweep.num_samples or DEFAULT_NUM_SAMPLES) * max(len(sweep.grid), 3)
    finished, steps = sum(is_finished_as(run.recipe) for run in plan.runs), _steps(plan, train_data)
    search = f"at most {round(MOST_PLAIN_SWEEPS * samples):,} samples" if sweep.search else "every setting"
    return (
        f"This trains {len(plan.runs)} models, {finished} of them finished already, for {steps} each. It then draws "
        f"{search} from each, on {count:,} prompts. After the first, it says how long the rest will take."
    )


def _steps(plan: Plan, data: Data) -> str:
    recipe = plan.runs[0].recipe
    if recipe["max_steps"] > 0 or not isinstance(data, Sized):
        return f"{recipe['max_steps']:,} steps"
    batch = recipe["per_device_train_batch_size"] * recipe["gradient_accumulation_steps"] * PartialState().num_processes
    return f"about {math.ceil(recipe['num_train_epochs'] * math.ceil(len(data) / batch)):,} steps"
