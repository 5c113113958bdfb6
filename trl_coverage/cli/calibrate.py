"""`trl-coverage calibrate`."""

from accelerate import PartialState

from ..studies.calibration.config import CalibrationConfig
from ..studies.calibration.run import calibrate
from .study import present, read_study_recipe


def run(argv: list[str]) -> None:
    config = read_study_recipe("calibrate", CalibrationConfig, argv)
    if calibrate(config):
        present(config, f"\nTo answer with it: trl_coverage.load_calibrated({str(config.folder)!r})\n")
    PartialState().destroy_process_group()
