"""`trl-coverage sweep`."""

from accelerate import PartialState

from ..studies.sweep.config import SweepConfig
from ..studies.sweep.run import run_sweep
from .study import present, read_study_recipe


def run(argv: list[str]) -> None:
    config = read_study_recipe("sweep", SweepConfig, argv)
    if result := run_sweep(config):
        serving = f"\nTo serve what was measured, use {config.folder / 'generation_config.json'}, or in vLLM:\n"
        present(config, f"{serving}  {result['vllm']}\n" if result["vllm"] else "")
    PartialState().destroy_process_group()
