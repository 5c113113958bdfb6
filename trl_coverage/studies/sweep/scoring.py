"""How a sweep is scored, if it can be."""

from functools import partial

from tqdm import tqdm

from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError
from trl_coverage.scoring.base import PromptScores, Scorer
from trl_coverage.scoring.choose import choose_scorer, implied_kind
from trl_coverage.scoring.table import score_prompts
from trl_coverage.scoring.verified import VerifierScorer

from .config import SweepConfig
from .design import Design, Split
from .types import Samples, ScoredSplit, Scores


def scorer_for(config: SweepConfig, prompts: list[Prompt], can_go_without: bool) -> Scorer | None:
    """None for prompts alone, where the reshape features can stand in and no key asks for scores."""
    for_verifier = config.budgets or config.slopes == "score" or config.turn
    asked = config.scoring or config.verifier or config.min_precision or for_verifier or config.reshape is False
    if can_go_without and not asked and not any(map(implied_kind, prompts)):
        return None
    scorer = choose_scorer(prompts, config.scoring, config.verifier, config.verifier_threshold, config.embedding_model)
    if isinstance(scorer, VerifierScorer):
        scorer.identify()
    elif for_verifier:
        raise SetupError(
            "`budgets`, `slopes` and `turn` are about pass@k, which needs a `verifier` or a column `answers`."
        )
    return scorer


def score_samples(scorer: Scorer, design: Design, samples: Samples) -> Scores:
    """A prompt without a verdict at one temperature is left out at all of them, so that they stay comparable."""
    splits, size = (design.selection, design.test), design.budget

    def score(split: Split, t: float) -> list[dict[str, PromptScores]]:
        reads = (partial(samples.of, temperature=t, block=block, size=size) for block in split.blocks)
        return [score_prompts(scorer, split.prompts, read) for read in reads]

    by_split = zip(
        *([score(split, t) for split in splits] for t in tqdm(samples.temperatures, desc="Scoring")), strict=True
    )
    scored = list(zip(splits, by_split, strict=True))
    gone = {
        p.id
        for split, grid in scored
        for blocks in grid
        for table in blocks
        for p in split.prompts
        if p.id not in table
    }
    selection, test = (
        ScoredSplit(
            kept := [prompt for prompt in split.prompts if prompt.id not in gone],
            split.blocks,
            [[{prompt.id: table[prompt.id] for prompt in kept} for table in blocks] for blocks in grid],
        )
        for split, grid in scored
    )
    if not (selection.prompts and test.prompts):
        raise SetupError(f"The verifier gave None for {len(gone)} prompts, which leaves a split with none.")
    return Scores(scorer, design, selection, test, len(gone))


def unscored_note(prompts: list[Prompt]) -> str:
    others = ", ".join(f"`{name}`" for name in prompts[0].rows[0])
    note = "There are no references and no verifier, so nothing measures precision or recall."
    return note + f" These columns were not read as any: {others}." * bool(others)
