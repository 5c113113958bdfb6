"""`trl-coverage sweep`."""

import shlex

from trl_coverage.studies.sweep.analyses import PICTURES
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.serving import SERVING_FILE

from .study import read_study_recipe, run_study


def _sweep(config: SweepConfig) -> str | None:
    if not (result := run_sweep(config)):
        return None
    if not (settings := result["recommended_settings"]):
        return ""
    export = f"trl-coverage export {shlex.quote(str(config.folder))} --output_dir my_model"
    if settings["checkpoint"] or settings["blend"] != 1:
        advice = f"\nThe recommendation needs other weights. To write them, run:\n  {export}\n"
        return f"{advice}Then, in vLLM:\n  {result['vllm']}\n"
    return f"\nTo serve the recommended setting, use {config.folder / SERVING_FILE}, or in vLLM:\n  {result['vllm']}\n"


def run(argv: list[str]) -> None:
    run_study(read_study_recipe("sweep", SweepConfig, argv), PICTURES, _sweep)
