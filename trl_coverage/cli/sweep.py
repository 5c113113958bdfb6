"""`trl-coverage sweep`."""

from trl_coverage.studies.sweep.analyses import PICTURES
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.serving import SERVING_FILE

from .study import read_study_recipe, run_study


def _sweep(config: SweepConfig) -> str | None:
    if not (result := run_sweep(config)):
        return None
    serving = f"\nTo serve the recommended setting, use {config.folder / SERVING_FILE}, or in vLLM:\n"
    return f"{serving}  {result['vllm']}\n" if result["vllm"] else ""


def run(argv: list[str]) -> None:
    run_study(read_study_recipe("sweep", SweepConfig, argv), PICTURES, _sweep)
