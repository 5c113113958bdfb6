"""`trl-coverage sweep`."""

from trl_coverage.studies.sweep.analyses import PICTURES
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep

from .study import read_study_recipe, run_study


def run(argv: list[str]) -> None:
    run_study(read_study_recipe("sweep", SweepConfig, argv), PICTURES, run_sweep, "the samples, sweep.json")
