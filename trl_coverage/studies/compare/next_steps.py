"""What to run after each kind of run."""

from collections.abc import Iterator

from trl_coverage.core.run_files import checkpoints_in
from trl_coverage.report.steps import Step, can_be_typed, command_line
from trl_coverage.sampling.shards import whole_weights
from trl_coverage.studies.sweep.after_training import sweep_step
from trl_coverage.studies.sweep.analyses.drift.analysis import DriftAnalysis
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.analyses.search.analysis import SearchAnalysis
from trl_coverage.studies.sweep.analyses.variety.analysis import VarietyAnalysis
from trl_coverage.studies.sweep.recommended import RECOMMENDED_FILE
from trl_coverage.studies.sweep.search_keys import Cuts, SearchKeys
from trl_coverage.studies.sweep.serving import SERVING_FILE
from trl_coverage.studies.sweep.types import SweepResult

from .collecting import trial_in
from .result import Comparison
from .runs import Run

SOUND_FLOOR = 0.8


def next_steps(run: Run) -> Iterator[Step]:
    if run.sweep:
        yield from _after_sweep(run, run.sweep)
    elif run.comparison:
        yield from _after_comparison(run, run.comparison)
    elif run.calibration:
        yield Step("To answer with it, in Python", f"trl_coverage.load_calibrated({str(run.folder)!r})")
    elif saved := [*filter(whole_weights, [*checkpoints_in(run.folder), run.folder])]:
        yield sweep_step(saved[-1], run.recipe)
    else:
        yield Step("This folder has no model to sweep. To keep one, end the script with", "trainer.save_model()")


def _after_sweep(run: Run, sweep: SweepResult) -> Iterator[Step]:
    keys, settings = (sweep.origin and sweep.origin.keys) or {}, sweep.recommended_settings
    frontier, variety = FrontierAnalysis().result_in(sweep), VarietyAnalysis().result_in(sweep)
    is_unsearched = frontier and keys and not keys.get("samples_file") and not SearchAnalysis().result_in(sweep)
    cuts = SearchKeys(**{name: keys[name] for name in Cuts._fields if name in keys}).fixed_cuts
    can_search = not keys.get("stratified") and not cuts.mixes_orders
    if frontier and is_unsearched and can_search:
        names = dict.fromkeys(["model_name_or_path", "eval_file", *keys])
        search = {name: keys[name] for name in names if name in keys}
        search |= {"output_dir": str(run.folder), "search": True}
        if frontier.scoring.kind == "prompts":  # nothing else could show that a blend is still of use
            search.setdefault("min_precision", SOUND_FLOOR)
        purpose = "To search for a cure" if variety and variety.is_lost else "To look for more than a temperature gives"
        if can_be_typed(search):
            yield Step(f"{purpose}, reusing these samples", command_line("sweep", **search))
        else:
            yield Step(f"{purpose}, add to the same command", "--search true")
    drift = DriftAnalysis().result_in(sweep)
    if has_fallen := drift is not None and drift.has_fallen:
        yield Step("To train again with Cal-DPO, which keeps the chosen answers likely, see", "trl-coverage dpo --help")
    if settings and (run.folder / RECOMMENDED_FILE.name).is_file():
        is_unmended = has_fallen and settings.blend == 1 and not settings.checkpoint
        purpose = (
            "To write this model all the same" if is_unmended else "To write the recommended model, ready to serve"
        )
        yield _export_step(purpose, str(run.folder))
    elif settings and sweep.vllm:
        yield Step(f"To serve the recommended setting, use {run.folder / SERVING_FILE}, or in vLLM", sweep.vllm)


def _after_comparison(run: Run, found: Comparison) -> Iterator[Step]:
    better = [each for each in found.differences if found.verdicts[each.name] == "better"]
    name = max(better, key=lambda each: each.own - each.first).name if better else found.variants[0].name
    seeds = next(each.seeds for each in found.variants if each.name == name)
    if seed := next((each for each in seeds if each.settings), None):
        why = "which did best" if better else "which nothing has clearly beaten"
        yield _export_step(
            f"To write a model of {name}, {why}", str(trial_in(run.folder, found.key, name, seed.seed).sweep)
        )


def _export_step(purpose: str, sweep: str) -> Step:
    return Step(purpose, command_line("export", sweep, output_dir=f"{sweep.rstrip('/.') or 'exported'}_model"))
