"""`trl-coverage calibrate`."""

from accelerate import PartialState

from trl_coverage.studies.calibration.config import CalibrationConfig
from trl_coverage.studies.calibration.run import calibrate
from trl_coverage.studies.calibration.section import PICTURES

from .study import folder_for_report, present, read_study_recipe


def run(argv: list[str]) -> None:
    config = read_study_recipe("calibrate", CalibrationConfig, argv)
    with folder_for_report(config, PICTURES):
        if calibrate(config):
            present(config, f"\nTo answer with it: trl_coverage.load_calibrated({str(config.folder)!r})\n")
    PartialState().destroy_process_group()
