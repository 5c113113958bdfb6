"""Where a model's text starts to fall apart, read from the reshape features alone."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.prompts import Prompt
from ...errors import SetupError
from ...metrics.intervals import Estimate, bounded_means, over_prompts, over_units
from ...metrics.ratings import spearman
from ...metrics.reshape import PER_RESPONSE, SIGNAL
from ...sampling.index import SampleIndex

# A response is flagged when its signal passes FACTOR times the median at the coolest temperature. The text falls apart
# from the temperature at which, and above which, the flagged share is SHARE above that at the coolest.
FACTOR, SHARE, FEWEST_RESPONSES = 4, 0.25, 10
SAFELY_COOL, WORST_SAMPLES, FEWEST_RATED_PROMPTS = 0.8, 10, 5
_SHOWN = (SIGNAL, "width_90_pre_mean", "width_90_post_mean")
_COLUMN = {name: at for at, name in enumerate(PER_RESPONSE)}


def add_incoherence(
    result: dict[str, Any], prompts: Sequence[Prompt], temperatures: Sequence[float], count: int, index: SampleIndex
) -> None:
    """To a sweep's result, from up to `count` samples of every prompt at each temperature."""
    cells: dict[float, list[_Cell]] = defaultdict(list)
    worst: list[dict[str, Any]] = []
    agreement, modes, unmeasured, tied = [], set(), 0, 0
    for prompt in prompts:
        drawn: list[dict[str, Any]] = [
            each | {"temperature": t} for t in temperatures for each in index.read(prompt.id, t, 0, count)
        ]
        samples = [each for each in drawn if SIGNAL in each.get("statistics", {}) and each["temperature"]]
        unmeasured += len(drawn) - len(samples)
        modes |= {each["statistics"].get("reshape_top_k") for each in samples}
        table = np.array(
            [[*(each["statistics"][name] for name in PER_RESPONSE), each["temperature"]] for each in samples]
        )
        for t in {each["temperature"] for each in samples}:
            own = table[table[:, -1] == t, :-1]
            cells[t] += map(_Cell, own[:, None]) if len(prompts) == 1 else [_Cell(own)]
        worst = heapq.nlargest(WORST_SAMPLES, [*worst, *(_listed(prompt, each) for each in samples)], key=_badness)
        ratings = {at: each["rating"] for at, each in enumerate(samples) if each.get("rating") is not None}
        if len(set(ratings.values())) > 1:
            agreement.append(spearman(np.array(list(ratings.values())), table[list(ratings)]))
        else:
            tied += bool(ratings)
    if not cells:
        raise SetupError("The reshape features need samples with text, at a temperature above 0. There are none.")
    if len(modes) > 1:
        raise SetupError(f"The samples' features were made with different values of `reshape_top_k`: {modes}.")

    coolest = min(cells)
    threshold = FACTOR * float(np.median(np.concatenate([cell.signals for cell in cells[coolest]])))
    points = [{"temperature": t, **_point(cells[t], threshold)} for t in sorted(cells)]
    onset, verdict = _onset(points)
    result["incoherence"] = {
        "reshape_top_k": int(modes.pop() or 0) or None,
        "num_prompts": len(prompts),
        "threshold": threshold,
        "flagged_share": SHARE,
        "falls_apart_at": onset,
        "verdict": verdict,
        "points": points,
        "worst": worst,
        "ratings": _correlations(np.array(agreement)) if len(agreement) >= FEWEST_RATED_PROMPTS else None,
    }
    is_ragged = len(prompts) > 1 and any(len(each) < len(prompts) for each in cells.values())
    result["notes"] += _notes(coolest, is_ragged, unmeasured, len(agreement), tied)


class _Cell:
    """One unit's responses at one temperature. Only the signal is kept response by response."""

    def __init__(self, table: NDArray) -> None:
        self.means, self.signals = table.mean(axis=0), table[:, _COLUMN[SIGNAL]].copy()


def _listed(prompt: Prompt, sample: Mapping[str, Any]) -> dict[str, Any]:
    measured = {SIGNAL: sample["statistics"][SIGNAL], "leakage": 1 - sample["statistics"]["retained_mass_90_mean"]}
    return {"prompt": str(prompt), "temperature": sample["temperature"], "text": sample["text"], **measured}


def _badness(listed: Mapping[str, Any]) -> tuple[float, float]:
    return listed[SIGNAL], listed["leakage"]


def _point(cells: list[_Cell], threshold: float) -> dict[str, Any]:
    means, signals = np.array([cell.means for cell in cells]), np.concatenate([cell.signals for cell in cells])
    figures: dict[str, Estimate] = {
        "flagged": over_prompts(np.array([(cell.signals > threshold).mean() for cell in cells]))
    }
    if len(cells) > 1:
        figures["leakage"] = over_units(1 - means[:, _COLUMN["retained_mass_90_mean"]], 0, 1)
        figures |= {name: over_units(means[:, _COLUMN[name]], 1, np.inf) for name in _SHOWN}
    return {
        "num_responses": len(signals),
        "median_signal": float(np.median(signals)),
        "figures": {name: asdict(estimate) for name, estimate in figures.items()},
        "means": dict(zip(PER_RESPONSE, means.mean(axis=0).tolist(), strict=True)),
    }


def _onset(points: list[dict[str, Any]]) -> tuple[float | None, str]:
    if len(points) < 2 or min(point["num_responses"] for point in points) < FEWEST_RESPONSES:
        return None, f"Too little data to name a temperature: it takes two, each with {FEWEST_RESPONSES} responses."
    flagged, hottest = [point["figures"]["flagged"]["value"] for point in points], points[-1]["temperature"]
    sound = max(at for at, share in enumerate(flagged) if share - flagged[0] < SHARE - 1e-9)
    if sound == len(points) - 1:
        return None, f"Up to T = {hottest:g}, the signal does not show the text falling apart."
    below, onset = (point["temperature"] for point in points[sound : sound + 2])
    return onset, f"The text has started to fall apart at T = {onset:g}. At {below:g} the signal shows no such thing."


def _correlations(by_prompt: NDArray) -> dict[str, Any]:
    """The temperature itself comes last: a signal that does not beat it says nothing about a single text."""
    names = [*PER_RESPONSE, "temperature"]
    bounds = bounded_means(by_prompt, least=-1)
    estimates = {name: asdict(Estimate(*each)) for name, each in zip(names, bounds.T.tolist(), strict=True)}
    return {"num_prompts": len(by_prompt), "spearman": estimates}


def _notes(coolest: float, is_ragged: bool, unmeasured: int, rated: int, tied: int) -> Iterator[str]:
    if is_ragged:
        yield "Not every prompt has texts at every temperature, so the incoherence figures also reflect the prompts."
    if coolest > SAFELY_COOL:
        yield f"The incoherence rule takes the text at T = {coolest:g} as sound. Add a cooler temperature, such as 0.3."
    if unmeasured:
        yield f"{unmeasured} samples have no reshape features, as greedy ones never do, and are left out of those."
    if tied:
        yield f"{tied} prompts have no two different ratings, and are left out of the correlations."
    if (rated or tied) and rated < FEWEST_RATED_PROMPTS:
        yield f"No correlations: they need {FEWEST_RATED_PROMPTS} prompts with different ratings, and {rated} have."
