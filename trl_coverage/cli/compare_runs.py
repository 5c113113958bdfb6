"""Carrying out a comparison's plan on every rank. What an earlier try finished is kept."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from accelerate import PartialState
from accelerate.utils import release_memory

from trl_coverage.compat.model_internals import unsharded_loading
from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.ranks import held_by_first_rank, on_first_rank
from trl_coverage.core.terminal import printable
from trl_coverage.errors import SetupError, refuse
from trl_coverage.report.to_folder import refuse_report_clashes
from trl_coverage.studies.compare.collecting import Trial, collect
from trl_coverage.studies.compare.result import COMPARISON_FILE
from trl_coverage.studies.origin import Origin
from trl_coverage.studies.output import refuse_other_runs, replacing_result
from trl_coverage.studies.setup import join_ranks, read_prompts
from trl_coverage.studies.sweep.config import DEFAULT_NUM_SAMPLES
from trl_coverage.studies.sweep.design import default_blocks
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.scoring import scorer_for

from .compare_inputs import TrialInputs, begin, changes, trial_inputs, variant_inputs
from .compare_plan import HELD_OUT, Plan, PlannedRun
from .presenting import present
from .run_folder import RUN_FILE
from .training import train_as

MOST_PLAIN_SWEEPS = 3.5  # a search, and its winner at every cooler temperature
JUDGED_BY_VARIETY = " These prompts have too few references for recall, so the verdict counts different sound answers."


def carry_out(plan: Plan, folder: Path, dry_run: bool) -> None:
    ranks, output, first = join_ranks(), OutputFolder(folder, "comparison"), plan.runs[0].recipe
    with held_by_first_rank(output.locked()):
        inputs, cost = on_first_rank(lambda: _check_and_price(plan, output, dry_run))
        ranks.print(cost, flush=True)
        if dry_run:
            return
        os.environ.setdefault("WANDB_RUN_GROUP", folder.resolve().name)
        os.environ.setdefault("WANDB_PROJECT", first["project"])
        began, trials = time.monotonic(), defaultdict[str, list[Trial]](list)
        for done, run in enumerate(plan.runs):
            left = timedelta(seconds=round((time.monotonic() - began) / max(done, 1) * (len(plan.runs) - done)))
            place = f"Run {done + 1} of {len(plan.runs)}: {plan.key} {run.variant}, seed {run.trial.seed}."
            ranks.print(printable(f"\n{place}" + f" About {left} left." * bool(done)), flush=True)
            on_first_rank(partial(begin, run, inputs[done]))
            _train_and_search(plan, run)
            trials[run.variant].append(run.trial)
        on_first_rank(lambda: _save(plan, trials, output))
        if ranks.is_main_process:
            config = {**first.values, "vary": plan.key, "variants": [*trials], "seeds": len(plan.runs) // len(trials)}
            present(
                [folder],
                folder,
                "each run, comparison.json",
                for_wandb=config if "wandb" in first["report_to"] else None,
            )
    PartialState().destroy_process_group()


def _train_and_search(plan: Plan, run: PlannedRun) -> None:
    afresh = run.recipe["overwrite_output_dir"]
    if afresh or not on_first_rank(lambda: _is_finished(run)):
        run.recipe.values["resume_from_checkpoint"] = not afresh
        train_as(plan.job, run.recipe).accelerator.free_memory()
    release_memory()
    with unsharded_loading():
        run_sweep(replace(run.sweep, overwrite_output_dir=afresh))
    PartialState().wait_for_everyone()


def _is_finished(run: PlannedRun) -> bool:
    record = RUN_FILE.read(run.trial.run / RUN_FILE.name)
    return record is not None and record.finished


def _save(plan: Plan, trials: Mapping[str, list[Trial]], output: OutputFolder) -> None:
    recipe, origin = plan.runs[0].recipe, Origin.of_several([run.recipe.values for run in plan.runs])
    with replacing_result(
        output,
        recipe["overwrite_output_dir"],
        COMPARISON_FILE,
        collect(plan.key, trials, origin),
    ):
        pass


def _check_and_price(plan: Plan, output: OutputFolder, dry_run: bool) -> tuple[list[TrialInputs], str]:
    """Refuses now what would otherwise fail after hours. Returns each run's inputs, and a sentence on the cost."""
    refuse_other_runs(output.path, COMPARISON_FILE.name)
    output.refuse_clashes(COMPARISON_FILE.name, HELD_OUT)
    refuse_report_clashes(output.path, [])
    recipes = {run.variant: run.recipe for run in plan.runs}
    variants = {name: variant_inputs(plan.job, recipe) for name, recipe in recipes.items()}
    inputs = [trial_inputs(run, variants[run.variant]) for run in plan.runs]
    refuse(dict.fromkeys(problem for each in zip(plan.runs, inputs, strict=True) for problem in changes(*each)))

    first, sweep = variants[plan.runs[0].variant], plan.runs[0].sweep
    tested = {(str(run.sweep.eval_file), *sorted(p.id for p in variants[run.variant].held_out)) for run in plan.runs}
    if len(tested) > 1:
        raise SetupError("The variants would hold out different prompts. Give them one `eval_file`.")
    refuse((replace(sweep, eval_file=None, dataset_name=HELD_OUT) if first.held_out else sweep).problems())
    prompts = first.held_out or read_prompts(sweep)
    scorer = scorer_for(sweep, prompts)
    count = len(scorer.usable(prompts, sweep.num_prompts))
    if first.held_out and not dry_run:
        rows = ({**row, "prompt": p.content, **p.template_columns()} for p in prompts for row in p.rows)
        output.write(HELD_OUT, "".join(json.dumps(row, default=str) + "\n" for row in rows))

    blocks = default_blocks(count) if sweep.num_blocks is None else sweep.num_blocks
    samples = count * (2 * blocks or 1) * (sweep.num_samples or DEFAULT_NUM_SAMPLES)
    finished = sum(_is_finished(run) and not run.recipe["overwrite_output_dir"] for run in plan.runs)
    search = "every setting" if sweep.explores else f"{samples * len(sweep.grid):,} samples"
    if sweep.search:
        search = f"at most {round(MOST_PLAIN_SWEEPS * samples * max(len(sweep.grid), 3)):,} samples"
    steps = _steps(plan, first.rows)
    return inputs, (
        f"This trains {len(plan.runs)} models, {finished} of them finished already, for {steps} each. "
        f"It then draws {search} from each, on {count:,} prompt{'s' * (count > 1)}. After the first, it says how long "
        "the rest will take." + JUDGED_BY_VARIETY * (not scorer.sees_variety and sweep.variety is not False)
    )


def _steps(plan: Plan, rows: int | None) -> str:
    recipe = plan.runs[0].recipe
    if recipe["max_steps"] > 0 or rows is None:
        return f"{recipe['max_steps']:,} steps"
    batch = recipe["per_device_train_batch_size"] * recipe["gradient_accumulation_steps"] * PartialState().num_processes
    return f"about {math.ceil(recipe['num_train_epochs'] * math.ceil(rows / batch)):,} steps"
