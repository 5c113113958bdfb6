"""How a sweep is scored, if it can be."""

from typing import Any

from ...data.prompts import Prompt
from ...errors import SetupError
from ...scoring.base import Scorer
from ...scoring.choose import choose_scorer, implied_kind
from ...scoring.verified import VerifierScorer
from .config import SweepConfig


def scorer_for(config: SweepConfig, prompts: list[Prompt], can_go_without: bool) -> Scorer | None:
    """None for prompts alone, where the reshape features can stand in and no key asks for scores."""
    for_verifier = config.budgets or config.slopes == "score"
    asked = config.scoring or config.verifier or config.min_precision or for_verifier or config.reshape is False
    if can_go_without and not asked and not any(map(implied_kind, prompts)):
        return None
    scorer = choose_scorer(prompts, config.scoring, config.verifier, config.verifier_threshold, config.embedding_model)
    if isinstance(scorer, VerifierScorer):
        scorer.identify()
    elif for_verifier:
        raise SetupError("`budgets` and `slopes` are about pass@k, which needs a `verifier` or a column `answers`.")
    return scorer


def unscored(prompts: list[Prompt]) -> dict[str, Any]:
    others = ", ".join(f"`{name}`" for name in prompts[0].rows[0])
    note = "There are no references and no verifier, so nothing measures precision or recall."
    return {
        "recommended_temperature": None,
        "notes": [note + f" These columns were not read as any: {others}." * bool(others)],
    }
