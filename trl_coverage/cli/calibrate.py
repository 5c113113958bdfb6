"""`trl-coverage calibrate`."""

from trl_coverage.studies.calibration.config import CalibrationConfig
from trl_coverage.studies.calibration.run import calibrate
from trl_coverage.studies.calibration.section import PICTURES

from .study import read_study_recipe, run_study


def _calibrate(config: CalibrationConfig) -> str | None:
    advice = f"\nTo answer with it: trl_coverage.load_calibrated({str(config.folder)!r})\n"
    return advice if calibrate(config) else None


def run(argv: list[str]) -> None:
    run_study(read_study_recipe("calibrate", CalibrationConfig, argv), PICTURES, _calibrate)
