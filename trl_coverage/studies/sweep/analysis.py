"""Scoring a sweep's samples: the temperature is chosen on one split, and every figure comes from the other."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ...data.prompts import Prompt, fingerprint
from ...errors import SetupError, refuse
from ...sampling.index import SampleIndex
from ...scoring.base import Samples, Scorer
from ...scoring.table import score_prompts
from .budget import Outcomes, default_budgets, study_budgets
from .config import SweepConfig
from .design import Design, Split
from .estimates import Blocks, figures_of, unit_values
from .recommendation import Measured, recommend

EXAMPLE_PROMPTS, EXAMPLE_SAMPLES = 3, 5
HEADLINE = ("precision", "recall")


def analyse(
    scorer: Scorer, design: Design, temperatures: Sequence[float], index: SampleIndex, config: SweepConfig
) -> dict[str, Any]:
    min_precision = config.min_precision
    refuse(config.budget_problems(design.budget, len(temperatures)))

    def read(temperature: float, block: int, prompt: Prompt) -> Samples:
        return index.read(prompt.id, temperature, block * design.budget, (block + 1) * design.budget)

    def score(split: Split, temperature: float) -> Blocks:
        tables = [score_prompts(scorer, split.prompts, partial(read, temperature, block)) for block in split.blocks]
        for scores in (scores for table in tables for scores in table.values() if "accepted" in scores):
            scores["accepted"] = np.array(scores["accepted"], dtype=bool)
        return tables

    scored = [(score(design.selection, t), score(design.test, t)) for t in tqdm(temperatures, desc="Scoring")]
    selection, test = zip(*scored, strict=True)
    left_out = _leave_out_everywhere([design.selection, design.test], [selection, test])
    if not (selection[0][0] and test[0][0]):
        raise SetupError(f"The verifier gave None for {left_out} prompts, which leaves a split with none.")

    chosen_on, reported = _measured(selection, design.budget), _measured(test, design.budget)
    advice = recommend(temperatures, chosen_on, reported, min_precision, junk_can_hit=scorer.kind == "texts")
    by_budget = None
    if scorer.kind == "verifier" and advice.is_informed and len(temperatures) > 1:
        outcomes = partial(_outcomes, temperatures=temperatures, read=read, with_scores=config.slopes == "score")
        budgets = sorted(set(config.budgets or default_budgets(design.budget)))
        by_budget = study_budgets(
            outcomes(design.selection, selection, with_entropies=True),
            outcomes(design.test, test),
            temperatures,
            budgets,
        )
    points = [
        {"temperature": t, **figures_of(b, scorer, design.budget)} for t, b in zip(temperatures, test, strict=True)
    ]
    shown = [prompt for prompt in design.test.prompts if prompt.id in test[0][0]][:EXAMPLE_PROMPTS]
    notes = [f"The verifier gave None for {left_out} prompts, which are left out."] * bool(left_out)
    return {
        "scoring": {"kind": scorer.kind, **scorer.describe(design.budget)},
        "budget": design.budget,
        "unit": "block" if design.by_blocks else "prompt",
        "num_prompts": {"selection": len(selection[0][0]), "test": len(test[0][0]), "left_out": left_out},
        "num_blocks": len(design.test.blocks),
        "comparison_key": _comparison_key(scorer, design),
        "min_precision": min_precision,
        "recommended_temperature": None if advice.place is None else temperatures[advice.place],
        "selection": {name: getattr(chosen_on, name).mean(axis=0).tolist() for name in HEADLINE},
        "points": points,
        "units": {
            "ids": list(design.test.blocks)
            if design.by_blocks
            else [i for i, s in test[0][0].items() if "recall" in s],
            **{name: getattr(reported, name).tolist() for name in HEADLINE},
        },
        "examples": [
            _example(prompt, t, read(t, design.test.blocks[0], prompt), blocks[0][prompt.id].get("accepted"))
            for prompt in shown
            for t, blocks in zip(temperatures, test, strict=True)
        ],
        "by_budget": by_budget,
        "notes": [
            *advice.notes,
            *([] if advice.place is None else _cautions(points, advice.place, min_precision)),
            *notes,
            *scorer.notes(),
        ],
    }


def _measured(scored: Sequence[Blocks], budget: int) -> Measured:
    precision, recall = (np.column_stack([unit_values(blocks, name) for blocks in scored]) for name in HEADLINE)
    return Measured(precision, recall, samples=budget * sum(map(len, scored[0])))


def _outcomes(
    split: Split,
    scored: Sequence[Blocks],
    temperatures: Sequence[float],
    read: Callable[[float, int, Prompt], Samples],
    with_scores: bool,
    with_entropies: bool = False,
) -> Outcomes:
    prompts, by_blocks = [prompt for prompt in split.prompts if prompt.id in scored[0][0]], len(split.blocks) > 1

    def by_unit(values: Any) -> NDArray:
        """From [T, blocks, prompts, n]."""
        return np.array(values).transpose((1, 2, 0, 3) if by_blocks else (2, 1, 0, 3))

    def statistic(name: str) -> NDArray | None:
        def of(t: float, block: int, prompt: Prompt) -> NDArray:
            return np.array(
                [each.get("statistics", {}).get(name, np.nan) if t else 0 for each in read(t, block, prompt)]
            )

        values = by_unit([[[of(t, block, each) for each in prompts] for block in split.blocks] for t in temperatures])
        return values if np.isfinite(values).all() else None

    scores = statistic("score") if with_scores else None
    entropies = statistic("turn_entropy") if with_entropies else None
    if with_scores and scores is None:
        raise SetupError(
            "`slopes: score` is unavailable: it needs the model's logits, which these samples do not carry."
        )
    accepted = by_unit([[[table[each.id]["accepted"] for each in prompts] for table in blocks] for blocks in scored])
    return Outcomes(accepted, scores, None if entropies is None else entropies.mean(axis=(0, 1, 3)), by_blocks)


def _leave_out_everywhere(splits: list[Split], scored: list[Sequence[Blocks]]) -> int:
    """A prompt without a verdict at one temperature is left out at all of them, so that they stay comparable."""
    tables = [[table for blocks in each for table in blocks] for each in scored]
    gone = {
        p.id for split, own in zip(splits, tables, strict=True) for p in split.prompts for t in own if p.id not in t
    }
    for table in (table for own in tables for table in own):
        for prompt_id in gone:
            table.pop(prompt_id, None)
    return len(gone)


def _comparison_key(scorer: Scorer, design: Design) -> str:
    """Equal for two sweeps whose figures measure the same thing."""
    prompts = sorted((prompt.id, prompt.references_key()) for prompt in design.test.prompts)
    return fingerprint([scorer.kind, scorer.settings, design.budget, list(design.test.blocks), prompts])


def _example(prompt: Prompt, temperature: float, samples: Samples, accepted: NDArray | None) -> dict[str, Any]:
    texts = [sample["text"] for sample in samples[:EXAMPLE_SAMPLES]]
    verdicts = None if accepted is None else accepted[:EXAMPLE_SAMPLES].tolist()
    return {"prompt": str(prompt), "temperature": temperature, "texts": texts, "accepted": verdicts}


def _cautions(points: list[dict[str, Any]], best: int, min_precision: float) -> list[str]:
    figures, cautions = points[best]["figures"], []
    if figures["precision"]["value"] < min_precision:
        cautions.append("On the test split, precision at the recommended temperature is below the floor.")
    if len(points) > 1 and best in (0, len(points) - 1) and points[best]["temperature"] > 0:
        cautions.append("The recommended temperature is at the edge of the grid. A better one may lie beyond it.")
    if (cut_off := figures.get("cut_off", {}).get("value", 0)) > 0.1:
        cautions.append(f"`max_new_tokens` cut off {cut_off:.0%} of its samples. Raise it, or set `stop`.")
    return cautions
