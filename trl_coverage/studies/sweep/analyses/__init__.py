"""What a sweep makes of its samples."""

from trl_coverage.studies.sweep.types import Analysis

from .budget.analysis import BudgetAnalysis
from .frontier.analysis import FrontierAnalysis
from .incoherence.analysis import IncoherenceAnalysis
from .search.analysis import SearchAnalysis
from .variety.analysis import VarietyAnalysis

ANALYSES: list[Analysis] = [
    FrontierAnalysis(),
    SearchAnalysis(),
    VarietyAnalysis(),
    BudgetAnalysis(),
    IncoherenceAnalysis(),
]
PICTURES = [name for analysis in ANALYSES for name in analysis.pictures]
