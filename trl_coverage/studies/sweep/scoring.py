"""How a sweep is scored, if it can be."""

from functools import partial

from tqdm import tqdm

from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError
from trl_coverage.scoring.base import Scorer
from trl_coverage.scoring.choose import choose_scorer, has_nothing_to_score_against, implied_kind
from trl_coverage.scoring.prompts_alone import PromptsAlone
from trl_coverage.scoring.table import score_prompts
from trl_coverage.scoring.variety.meter import VarietyMeter
from trl_coverage.scoring.verified import VerifierScorer

from .config import SweepConfig
from .design import Design
from .types import Blocks, Samples, ScoredSplit, Scores


def scorer_for(config: SweepConfig, prompts: list[Prompt]) -> Scorer:
    for_verifier = config.budgets or config.slopes == "score" or config.turn
    asked = config.scoring or config.verifier or for_verifier or (config.variety is False and implied_kind(prompts[0]))
    if not asked and has_nothing_to_score_against(prompts, config.num_prompts):
        return PromptsAlone()
    scorer = choose_scorer(prompts, config.scoring, config.verifier, config.verifier_threshold, config.embedding_model)
    if isinstance(scorer, VerifierScorer):
        scorer.identify()
    elif for_verifier:
        raise SetupError(
            "`budgets`, `slopes` and `turn` are about pass@k, which needs a `verifier` or a column `answers`."
        )
    return scorer


def score_samples(scorer: Scorer, variety: VarietyMeter | None, design: Design, samples: Samples) -> Scores:
    """A prompt without a verdict at one temperature is left out at all of them, so that they stay comparable."""
    splits = [ScoredSplit(split.prompts, split.blocks, []) for split in (design.selection, design.test)]
    unscored = set[str]()
    for t in tqdm(samples.temperatures, desc="Scoring"):
        for split in splits:
            reads = (partial(samples.of, temperature=t, block=block, size=design.budget) for block in split.blocks)
            tables = [score_prompts(scorer, split.prompts, read, variety) for read in reads]
            unscored.update(prompt.id for table in tables for prompt in split.prompts if prompt.id not in table)
            split.scores.append(tables)
    selection, test = (_without(unscored, split) for split in splits)
    if not (selection.prompts and test.prompts):
        raise SetupError(f"The verifier gave None for {len(unscored)} prompts, which leaves a split with none.")
    return Scores(scorer, design, selection, test, len(unscored), variety)


def _without(ids: set[str], split: ScoredSplit) -> ScoredSplit:
    kept = [prompt for prompt in split.prompts if prompt.id not in ids]
    scores: list[Blocks] = [[{p.id: table[p.id] for p in kept} for table in blocks] for blocks in split.scores]
    return ScoredSplit(kept, split.blocks, scores)


def require_something_to_measure(
    config: SweepConfig, prompts: list[Prompt], has_signal: bool, why_no_variety: list[str]
) -> None:
    """Of prompts alone whose variety is not measured. Only the incoherence signal is left."""
    if config.min_precision or not has_signal:
        reason = why_no_variety[0] if why_no_variety else "`variety` is off."
        raise SetupError(
            f"{prompts[0].where}: there is nothing to score against. Add a column `answers`, `clusters` or "
            f"`completion`, or name a `verifier`. {reason}"
        )


def unscored_note(prompts: list[Prompt]) -> str:
    if prompts[0].references():
        return "A handful of prompts with one reference each is too few to measure precision or recall."
    others = ", ".join(f"`{name}`" for name in prompts[0].rows[0])
    note = "There are no references and no verifier, so nothing measures precision or recall."
    return note + f" These columns were not read as any: {others}." * bool(others)
