"""Where a model's text starts to fall apart, read from the reshape features alone."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.intervals import Estimate, bounded_means, over_prompts, over_units
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError
from trl_coverage.report.types import Section
from trl_coverage.sampling.reshape import PER_RESPONSE, SIGNAL
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.sampling.types import Sample
from trl_coverage.scoring.base import Scorer
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.types import Analysis, Sweep

from .ratings import spearman
from .result import BadSample, Incoherence, Ratings, SignalPoint
from .section import incoherence_section

# A response is flagged when its signal passes FACTOR times the median at the coolest temperature. The text falls apart
# from the temperature at which, and above which, the flagged share is SHARE above that at the coolest.
FACTOR, SHARE, FEWEST_RESPONSES = 4, 0.25, 10
SAFELY_COOL, WORST_SAMPLES, FEWEST_RATED_PROMPTS = 0.8, 10, 5
_SHOWN = (SIGNAL, "width_90_pre_mean", "width_90_post_mean")
_COLUMN = {name: at for at, name in enumerate(PER_RESPONSE)}


class IncoherenceAnalysis(Analysis[Incoherence]):
    key, kind, pictures = "incoherence", Incoherence, ("incoherence",)

    def needs(self, config: SweepConfig, scorer: Scorer) -> Statistics:
        has_logits = not config.server_url and any(config.temperatures or [1])
        by_default = scorer.kind == "prompts" and config.reshape is None and has_logits and not config.stratifies
        return Statistics(bool(config.reshape or config.reshape_top_k) or by_default, config.reshape_top_k)

    def analyse(self, sweep: Sweep) -> Incoherence | None:
        return _study(sweep) if sweep.samples.statistics.reshape else None

    def section(self, result: Incoherence) -> Section:
        return incoherence_section(result)


def _study(sweep: Sweep) -> Incoherence:
    cells: dict[float, list[_Cell]] = defaultdict(list)
    prompts, worst, agreement, modes = sweep.prompts, list[BadSample](), [], set()
    unmeasured = tied = 0
    for prompt in prompts:
        drawn = [each for t in sweep.samples.temperatures for each in sweep.samples.of(prompt, t)]
        samples = [each for each in drawn if SIGNAL in each.statistics and each.temperature]
        unmeasured += len(drawn) - len(samples)
        modes |= {each.statistics.get("reshape_top_k") for each in samples}
        table = np.array([[*(each.statistics[name] for name in PER_RESPONSE), each.temperature] for each in samples])
        for t in {each.temperature for each in samples}:
            own = table[table[:, -1] == t, :-1]
            cells[t] += map(_Cell, own[:, None]) if len(prompts) == 1 else [_Cell(own)]
        worst = heapq.nlargest(WORST_SAMPLES, [*worst, *(_listed(prompt, each) for each in samples)], key=_badness)
        ratings = {at: each.rating for at, each in enumerate(samples) if each.rating is not None}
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
    points = [_point(t, cells[t], threshold) for t in sorted(cells)]
    onset, verdict = _onset(points)
    is_ragged = len(prompts) > 1 and any(len(each) < len(prompts) for each in cells.values())
    sweep.notes.extend(_notes(coolest, is_ragged, unmeasured, len(agreement), tied))
    return Incoherence(
        reshape_top_k=int(modes.pop() or 0) or None,
        num_prompts=len(prompts),
        threshold=threshold,
        flagged_share=SHARE,
        falls_apart_at=onset,
        verdict=verdict,
        points=points,
        worst=worst,
        ratings=_correlations(np.array(agreement)) if len(agreement) >= FEWEST_RATED_PROMPTS else None,
    )


class _Cell:
    """One unit's responses at one temperature. Only the signal is kept response by response."""

    def __init__(self, table: NDArray) -> None:
        self.means, self.signals = table.mean(axis=0), table[:, _COLUMN[SIGNAL]].copy()


def _listed(prompt: Prompt, sample: Sample) -> BadSample:
    width, leakage = sample.statistics[SIGNAL], 1 - sample.statistics["retained_mass_90_mean"]
    return BadSample(
        prompt=str(prompt), temperature=sample.temperature, text=sample.text, width_90_pre_p10=width, leakage=leakage
    )


def _badness(listed: BadSample) -> tuple[float, float]:
    return listed.width_90_pre_p10, listed.leakage


def _point(temperature: float, cells: list[_Cell], threshold: float) -> SignalPoint:
    means, signals = np.array([cell.means for cell in cells]), np.concatenate([cell.signals for cell in cells])
    figures = {"flagged": over_prompts(np.array([(cell.signals > threshold).mean() for cell in cells]))}
    if len(cells) > 1:
        figures["leakage"] = over_units(1 - means[:, _COLUMN["retained_mass_90_mean"]], 0, 1)
        figures |= {name: over_units(means[:, _COLUMN[name]], 1, np.inf) for name in _SHOWN}
    return SignalPoint(
        temperature=temperature,
        num_responses=len(signals),
        median_signal=float(np.median(signals)),
        figures=figures,
        means=dict(zip(PER_RESPONSE, means.mean(axis=0).tolist(), strict=True)),
    )


def _onset(points: list[SignalPoint]) -> tuple[float | None, str]:
    if len(points) < 2 or min(point.num_responses for point in points) < FEWEST_RESPONSES:
        return None, f"Too little data to name a temperature: it takes two, each with {FEWEST_RESPONSES} responses."
    flagged, hottest = [point.figures["flagged"].value for point in points], points[-1].temperature
    sound = max(at for at, share in enumerate(flagged) if share - flagged[0] < SHARE - 1e-9)
    if sound == len(points) - 1:
        return None, f"Up to T = {hottest:g}, the signal does not show the text falling apart."
    below, onset = (point.temperature for point in points[sound : sound + 2])
    return onset, f"The text has started to fall apart at T = {onset:g}. At {below:g} the signal shows no such thing."


def _correlations(by_prompt: NDArray) -> Ratings:
    """The temperature itself comes last: a signal that does not beat it says nothing about a single text."""
    names = [*PER_RESPONSE, "temperature"]
    bounds = bounded_means(by_prompt, least=-1)
    estimates = {name: Estimate(*each) for name, each in zip(names, bounds.T.tolist(), strict=True)}
    return Ratings(num_prompts=len(by_prompt), spearman=estimates)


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
