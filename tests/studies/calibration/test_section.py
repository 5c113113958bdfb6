"""What a calibration's report says in words."""

from tests.support.data import ROOT
from trl_coverage.core.intervals import Estimate
from trl_coverage.studies.calibration.result import STUDY_FILE
from trl_coverage.studies.calibration.section import calibration_section


def test_only_a_clear_gap_is_named_and_with_the_measure_if_that_differs():
    study = STUDY_FILE.read(ROOT / "tests/formats/v1/calibration")
    gaps = [(-0.1, -0.2, 0.1), (-0.2, -0.3, -0.1), (0.2, 0.1, 0.3), (0.1, -0.1, 0.2)]
    for method in study.methods:
        method.measure, method.alpha = "l_sc" if method.name == "τ = 0.5" else "e_sc", None
    for method, gap in zip(study.methods[1:], gaps, strict=True):
        method.saved_minus_this["brier"] = Estimate(*gap)
    assert [each for each in calibration_section(study).findings if "Brier" in each] == [
        "Its Brier score is clearly lower than that of: τ = 1.",
        "Its Brier score is clearly higher than that of: τ = 0.5, with l_sc.",
    ]
