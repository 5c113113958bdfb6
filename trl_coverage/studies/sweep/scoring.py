"""How a sweep is scored, if it can be."""

from functools import partial
from itertools import product

from tqdm import tqdm

from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError
from trl_coverage.scoring.base import PromptScores, Scorer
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
    splits = [ScoredSplit(split.prompts, split.blocks, []) for split in (design.selection, design.test)]
    total = len(samples.temperatures) * design.budget * sum(len(each.prompts) * len(each.blocks) for each in splits)
    with tqdm(total=total, desc="Scoring", unit=" samples") as progress:
        for t, split in product(samples.temperatures, splits):
            tables = []
            for block in split.blocks:
                read = partial(samples.of, temperature=t, block=block, size=design.budget)
                table = score_prompts(scorer, split.prompts, read, variety, samples.are_independent)
                tables.append(table if samples.are_independent else _of_whole_sets(table, design.budget))
                progress.update(len(split.prompts) * design.budget)
            split.scores.append(tables)
    selection, test = scored_alike(splits)
    left_out = len(
        {p.id for split in splits for p in split.prompts} - {p.id for p in (*selection.prompts, *test.prompts)}
    )
    return Scores(scorer, design, selection, test, left_out, variety, scorer.notes())


def scored_alike(splits: list[ScoredSplit]) -> list[ScoredSplit]:
    """A prompt without a verdict at one setting is left out at all of them, so that they stay comparable."""
    tables = ((split, table) for split in splits for blocks in split.scores for table in blocks)
    unscored = {prompt.id for split, table in tables for prompt in split.prompts if prompt.id not in table}
    kept = [_without(unscored, split) for split in splits]
    if not all(split.prompts for split in kept):
        raise SetupError(f"The verifier gave None for {len(unscored)} prompts, which leaves a split with none.")
    return kept


def _without(ids: set[str], split: ScoredSplit) -> ScoredSplit:
    kept = [prompt for prompt in split.prompts if prompt.id not in ids]
    scores: list[Blocks] = [[{p.id: table[p.id] for p in kept} for table in blocks] for blocks in split.scores]
    return ScoredSplit(kept, split.blocks, scores)


def _of_whole_sets(table: dict[str, PromptScores], size: int) -> dict[str, PromptScores]:
    """Without the figures that take some of a stratified set for independent draws."""
    for scores in table.values():
        partial_sets = (name for name in scores.figures if name.startswith(("pass_at_", "like_for_like_")))
        dropped = set(partial_sets) - {"pass_at_1", f"pass_at_{size}"}
        scores.figures = {name: value for name, value in scores.figures.items() if name not in dropped}
    return table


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
