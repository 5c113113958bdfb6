"""What a calibration stores: its study, and all that it takes to answer as the test split was answered."""

from pydantic import JsonValue

from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record, RecordFile
from trl_coverage.core.storage import Format
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.sampling.types import ModelIdentity
from trl_coverage.studies.origin import Origin

from .prompting import Prompting
from .rules import Rule

Figures = dict[str, Estimate | None]  # None is undefined


class Step(Record):
    threshold: float
    coverage: float  # this and the error rate are as seen on validation
    error_rate: float
    error_bound: float = 1.0  # for new questions


class Ruled(Record):
    tau: float
    measure: str
    alpha: float | None

    @property
    def rule(self) -> Rule:
        return Rule(self.measure, self.alpha)


class MeasureFigures(Ruled):
    figures: Figures


class Bin(Record):
    count: int
    confidence: float
    accuracy: Estimate


class RiskCoverage(Record):
    coverage: list[float]
    error_rate: list[float]


class MethodFigures(MeasureFigures):
    name: str
    saved_minus_this: Figures | None
    reliability: list[Bin]
    risk_coverage: RiskCoverage


class LossFit(Record):
    tau: float
    at_edge: bool
    brier: float  # this and the accuracy are on validation
    accuracy: float


class Abstention(Record):
    max_error_rate: float
    lowest_error_rate: float
    lowest_error_bound: float | None = None
    validation: Step | None
    test: Figures | None


class GradedAnswer(Record):
    question: str
    aliases: list[str]
    answer: str
    confidence: float
    correct: bool


class CalibrationStudy(Record):
    name: str
    source: str | None
    tau: float
    loss: str
    fits: dict[str, LossFit]
    num_questions: dict[str, int]  # by split
    num_test_groups: int
    group_column: str | None
    num_samples: int
    clustering: str
    grader: str
    methods: list[MethodFigures]  # the saved one first
    measures: list[MeasureFigures]
    greedy_accuracy: float
    abstention: Abstention | None
    answers: list[GradedAnswer]
    notes: list[str]
    origin: Origin | None = None


class NliModel(Record):
    name: str
    version: str


class Calibration(Ruled):
    num_samples: int
    max_error_rate: float | None
    model_name_or_path: str
    identity: ModelIdentity
    nli_model: NliModel | None
    decoding: SamplingParams
    prompting: Prompting
    question_column: str | None
    chat_template_kwargs: dict[str, JsonValue]
    isotonic: list[list[float]] | None
    thresholds: list[Step]


STUDY_FILE = RecordFile("calibration_study.json", Format("trl_coverage.calibration_study", 1), CalibrationStudy)
CALIBRATION_FILE = RecordFile("calibration.json", Format("trl_coverage.calibration", 1), Calibration)
