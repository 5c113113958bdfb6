"""A comparison, from the runs and the searches that it has made."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trl_coverage.errors import SetupError
from trl_coverage.studies.origin import Origin
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.analyses.frontier.matching import up_to_peak
from trl_coverage.studies.sweep.analyses.frontier.result import Frontier
from trl_coverage.studies.sweep.analyses.search.analysis import SearchAnalysis
from trl_coverage.studies.sweep.types import SWEEP_FILE, SweepResult

from .result import Comparison, SeedResult, VariantResult
from .training import History
from .verdict import difference_of, verdict_on

FALSE_VERDICTS = 0.05  # over all the variants together
LOGGED = {
    "accuracy": "eval_rewards/accuracies",
    "probe_accuracy": "drift/accuracy",
    "chosen_per_token": "drift/chosen_per_token",
    "chosen_below_zero": "drift/chosen_below_zero",
}


class Trial(NamedTuple):
    """One variant with one seed."""

    seed: int
    run: Path
    sweep: Path


def trial_in(folder: Path, key: str, variant: str, seed: int) -> Trial:
    place = folder / re.sub(r"[^\w.+=-]+", "_", f"{key}={variant}") / f"seed-{seed}"
    return Trial(seed, place / "run", place / "sweep")


class _Read(NamedTuple):
    trial: Trial
    sweep: SweepResult
    frontier: Frontier


def collect(key: str, trials: Mapping[str, Sequence[Trial]], origin: Origin) -> Comparison:
    """The first variant is the one to beat."""
    read = {name: [*map(_read, own)] for name, own in trials.items()}
    first, *others = every = [each for own in read.values() for each in own]
    if odd := next((each for each in others if each.frontier.comparison_key != first.frontier.comparison_key), None):
        raise SetupError(f"{odd.trial.sweep} was not scored as {first.trial.sweep} was, so they do not compare.")
    by_unit = {each.trial: _recommended_frontier(each) for each in every}
    shared = sorted(set.intersection(*(set(each) for each in by_unit.values())), key=str)
    if not shared:
        raise SetupError("No test prompt has a verdict in every run, so there is nothing to compare.")
    frontiers = {trial: np.array([own[unit] for unit in shared]) for trial, own in by_unit.items()}

    (_, baseline), *rest = ((name, [frontiers[each] for each in own]) for name, own in trials.items())
    floor = first.frontier.floor_on_axis
    differences = [difference_of(name, baseline, own, FALSE_VERDICTS / len(rest), floor) for name, own in rest]
    scale = first.frontier.axes.scale(first.frontier.budget)
    verdicts = {each.name: verdict_on(each) for each in differences}
    for each in differences:
        each.first, each.own = each.first * scale, each.own * scale
        each.difference = each.difference and each.difference.times(scale)
    return Comparison(
        key=key,
        origin=origin,
        verdicts=verdicts,
        by_variety=first.frontier.by_variety,
        unit=first.frontier.unit,
        num_units=len(shared),
        variants=[
            VariantResult(name=name, seeds=[_seed_result(each, frontiers[each.trial], scale) for each in own])
            for name, own in read.items()
        ],
        differences=differences,
        notes=[
            *_unrecommended(read),
            *_at_the_edge(read),
            *dict.fromkeys(note for note in first.sweep.notes if all(note in each.sweep.notes for each in others)),
        ],
    )


def _unrecommended(read: Mapping[str, Sequence[_Read]]) -> Iterator[str]:
    for name, own in read.items():
        if count := sum(each.sweep.recommended_settings is None for each in own):
            yield (
                f"{name}: in {count} of {len(own)} runs nothing meets the floor, or too few samples are right to "
                "choose by. They count all the same."
            )


def _at_the_edge(read: Mapping[str, Sequence[_Read]]) -> Iterator[str]:
    for name, own in read.items():
        grid = [point.temperature for point in own[0].frontier.points]
        chosen = [settings.temperature for each in own if (settings := each.sweep.recommended_settings)]
        for edge, end, beyond in ((grid[0], "lowest", "lower"), (grid[-1], "highest", "higher")):
            if len(grid) > 1 and edge and chosen.count(edge) > len(own) / 2:
                yield f"{name}: most runs chose the {end} temperature, and may do better with {beyond} `temperatures`."


def _read(trial: Trial) -> _Read:
    sweep = SWEEP_FILE.read(trial.sweep)
    if not (sweep and (frontier := FrontierAnalysis().result_in(sweep))):
        raise SetupError(
            f"{trial.sweep} has no scores. The prompts need references, a verifier, or the variety models."
        )
    return _Read(trial, sweep, frontier)


def _recommended_frontier(read: _Read) -> dict[object, NDArray]:
    """For each unit [2, T]: the recommended model and decoder, from its coolest temperature to its best.

    Without a search it goes on past the floor, up to its peak, so that it can be read at the floor itself.
    """
    search, plain = SearchAnalysis().result_in(read.sweep), read.frontier.units
    if search and (units := search.units):
        return dict(zip(units.ids, np.stack([units.precision, units.recall], axis=1)[:, :, :-1], strict=True))
    end = search and search.meets_floor and search.temperatures.index(search.best_temperature.settings.temperature) + 1
    return dict(zip(plain.ids, up_to_peak(read.frontier, plain.ids)[:, :, : end or None], strict=True))


def _seed_result(read: _Read, frontier: NDArray, scale: int) -> SeedResult:
    history, at = History.read(read.trial.run), -1
    logged = {name: series[max(series)] for name, key in LOGGED.items() if (series := history.series(key))}
    search, settings = SearchAnalysis().result_in(read.sweep), read.sweep.recommended_settings
    if settings and search and not search.winner:
        settings = search.best_temperature.settings
    if not search and (point := read.frontier.recommended):
        at = min(read.frontier.points.index(point), frontier.shape[2] - 1)
    precision, recall = frontier[:, :, at].mean(axis=0).tolist()
    chosen = (search.winner or search.best_temperature) if search else read.frontier.recommended
    matching = chosen.figures.get("precision") if chosen and read.frontier.by_variety else None
    return SeedResult(
        seed=read.trial.seed,
        settings=settings,
        precision=precision,
        recall=recall * scale,
        by_references=matching.value if matching else None,
        logged=logged,
    )
