"""`trl-coverage calibrate`."""

from trl_coverage.studies.calibration.config import CalibrationConfig
from trl_coverage.studies.calibration.run import calibrate
from trl_coverage.studies.calibration.section import PICTURES

from .study import read_study_recipe, run_study


def run(argv: list[str]) -> None:
    run_study(
        read_study_recipe("calibrate", CalibrationConfig, argv), PICTURES, calibrate, "the samples, calibration.json"
    )
