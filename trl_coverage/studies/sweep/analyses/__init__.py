"""What a sweep makes of its samples."""

from trl_coverage.studies.sweep.types import Analysis

from .budget.analysis import BudgetAnalysis
from .drift.analysis import DriftAnalysis
from .frontier.analysis import FrontierAnalysis
from .incoherence.analysis import IncoherenceAnalysis
from .search.analysis import SearchAnalysis
from .variety.analysis import VarietyAnalysis

ANALYSES: list[Analysis] = [
    FrontierAnalysis(),
    SearchAnalysis(),
    VarietyAnalysis(),
    DriftAnalysis(),
    BudgetAnalysis(),
    IncoherenceAnalysis(),
]
PICTURES = [name for analysis in ANALYSES for name in analysis.pictures]
