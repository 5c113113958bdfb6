"""The study of budgets, on a sweep's verdicts."""

import numpy as np
from numpy.typing import NDArray

from trl_coverage.errors import SetupError
from trl_coverage.report.types import Section
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.scoring.base import Scorer
from trl_coverage.studies.sweep.analyses.frontier.recommendation import advise
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.types import Analysis, ScoredSplit, Sweep

from .result import ByBudget
from .section import budget_section
from .study import Outcomes, default_budgets, study_budgets


class BudgetAnalysis(Analysis[ByBudget]):
    key, kind, pictures = "by_budget", ByBudget, ("budget", "response")

    def needs(self, config: SweepConfig, scorer: Scorer) -> Statistics:
        return Statistics(score=config.slopes == "score", entropy=config.turn)

    def analyse(self, sweep: Sweep) -> ByBudget | None:
        scores, grid = sweep.scores, sweep.samples.temperatures
        if not sweep.samples.are_independent:
            return None
        if not (scores and scores.scorer.kind == "verifier" and len(grid) > 1 and advise(sweep, scores).is_informed):
            return None
        selection, test = (_outcomes(sweep, split, scores.design.budget) for split in (scores.selection, scores.test))
        return study_budgets(selection, test, grid, sorted(set(sweep.config.budgets or default_budgets(test.n))))

    def section(self, result: ByBudget) -> Section:
        return budget_section(result)


def _outcomes(sweep: Sweep, split: ScoredSplit, budget: int) -> Outcomes:
    by_blocks, samples = len(split.blocks) > 1, sweep.samples
    by_unit = (1, 2, 0, 3) if by_blocks else (2, 1, 0, 3)  # from [T, blocks, prompts, n]

    def statistic(name: str) -> NDArray | None:
        def of(t: float, block: int) -> NDArray:
            drawn = (samples.of(prompt, t, block, budget) for prompt in split.prompts)
            return np.array([[each.statistics.get(name, np.nan) if t else 0 for each in own] for own in drawn])

        values = np.transpose([[of(t, block) for block in split.blocks] for t in samples.temperatures], by_unit)
        return values if np.isfinite(values).all() else None

    scores = None
    if sweep.config.slopes == "score" and (scores := statistic("score")) is None:
        raise SetupError(
            "`slopes: score` is unavailable: it needs the model's logits, which these samples do not carry."
        )
    entropies = statistic("turn_entropy") if sweep.config.turn else None
    accepted = np.array([[[each.accepted for each in table.values()] for table in blocks] for blocks in split.scores])
    mean_entropies = None if entropies is None else entropies.mean((0, 1, 3))
    return Outcomes(accepted.transpose(by_unit), scores, mean_entropies, by_blocks)
