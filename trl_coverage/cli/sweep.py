"""`trl-coverage sweep`."""

from accelerate import PartialState

from trl_coverage.studies.sweep.analyses import PICTURES
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.serving import SERVING_FILE

from .study import folder_for_report, present, read_study_recipe


def run(argv: list[str]) -> None:
    config = read_study_recipe("sweep", SweepConfig, argv)
    with folder_for_report(config, PICTURES):
        if result := run_sweep(config):
            serving = f"\nTo serve the recommended setting, use {config.folder / SERVING_FILE}, or in vLLM:\n"
            present(config, f"{serving}  {result['vllm']}\n" if result["vllm"] else "")
    PartialState().destroy_process_group()
