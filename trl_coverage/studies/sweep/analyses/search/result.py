"""What a search found, as sweep.json holds it."""

from trl_coverage.core.intervals import Estimate
from trl_coverage.core.records import Record
from trl_coverage.studies.sweep.analyses.frontier.result import Units
from trl_coverage.studies.sweep.settings import Settings


class Trial(Record):
    """A setting on the test split."""

    settings: Settings
    num_prompts: int  # those with a verdict, here and at the best temperature
    figures: dict[str, Estimate]
    change: dict[str, Estimate]  # paired, from the best temperature alone


class Lever(Record):
    name: str
    alone: Trial
    recommended: bool  # whether the recommendation pulls it


class ModelLoss(Record):
    checkpoint: str | None
    blend: float
    loss: float
    keeps_gain: bool


class KeptGain(Record):
    """On the selection split."""

    kind: str  # `nll` in nats a token, or `ranking` as the share of pairs misranked
    start: float | None
    most: float
    models: list[ModelLoss]


class Shown(Record):
    """A test prompt's first samples."""

    prompt: str
    before: list[str]  # at the best temperature alone
    after: list[str]  # from the winner


class Search(Record):
    by_variety: bool
    min_precision: float
    temperatures: list[float]
    num_settings: int
    cost: float  # in samples, as a multiple of the plain sweep's, and with those
    best_temperature: Trial  # with most recall on the selection split; or most precision, if none meets the floor
    meets_floor: bool
    winner: Trial | None
    matched: Estimate | None  # the winner's gain, when cooled to the best temperature's precision
    units: Units | None  # behind that: the winner at each temperature measured, rising, and last the best temperature
    levers: list[Lever]
    stratified: Trial | None  # its change is from the recommendation
    not_recommended: Trial | None  # better than the recommendation, but it may undo the fine-tune
    within_noise: Trial | None = None  # the best that was found, if it pulls a lever that was left out
    kept_gain: KeptGain | None
    grid: list[Trial]  # every setting, where all were measured
    best_of_grid: list[int]  # for each model and decoder, the place of the temperature with most selection recall
    examples: list[Shown] | None = None
