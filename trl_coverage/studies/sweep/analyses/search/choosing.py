"""From the evidence to a winner, which pulls no lever that has not shown a gain."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .evidence import FLOORED, RECALL, Evidence
from .halving import explore
from .space import LEVERS

MOST_TRIES = 3  # settings that are measured in full, in looking for the best of a kind
FINALISTS = 6  # that the test split is sure to afford: the winner, each lever alone, and two more
# In passes over the selection split, which are half a temperature's cost: the least that a search may spend beyond the
# plain sweep, and the part of that which explores. Of any more, this share explores too.
LEAST_PASSES, LEAST_EXPLORING, SHARE_EXPLORING = 12, 2, 0.75


@dataclass(frozen=True)
class Choice:
    reference: int | None  # the temperature alone with most recall, of those that meet the floor
    winner: int | None  # None where no lever gains
    highest: int | None  # the best that was found, whatever it pulls
    alone: dict[str, int]  # the best setting that pulls only this lever
    barred: int | None  # a better one than these, which may not be recommended


def cells_allowed(temperatures: int, selection_units: int, test_units: int) -> int:
    """Two more plain sweeps."""
    return max(2 * temperatures, LEAST_PASSES // 2) * (selection_units + test_units)


def search(evidence: Evidence, shown: NDArray, recommendable: NDArray, floor: float, test_units: int) -> Choice:
    """The two masks are over settings. It leaves enough cells for the finalists."""
    beyond_least = max(evidence.cells_left - LEAST_PASSES * evidence.units, 0)
    explore(evidence, shown, floor, LEAST_EXPLORING * evidence.units + SHARE_EXPLORING * beyond_least)
    return choose(evidence, shown, recommendable, floor, reserve=FINALISTS * test_units)


def choose(evidence: Evidence, shown: NDArray, recommendable: NDArray, floor: float, reserve: int = 0) -> Choice:
    """A lever stays if it clearly gains, either alone or beside the winner's other levers."""
    levers = evidence.space.levers

    def best(among: NDArray, tries: int = 1) -> int | None:
        return _best(evidence, among, floor, reserve, tries)

    def gains(setting: int | None, other: int | None) -> bool:
        return setting is not None and (other is None or evidence.clearly_beats(setting, other))

    plain = [at for at in evidence.space.plain.tolist() if _meets(evidence.mean(at)[FLOORED], floor)]
    reference, alone = max(plain, key=lambda at: evidence.mean(at)[RECALL], default=None), dict[str, int]()
    for lever, pulls in zip(LEVERS, levers.T, strict=True):
        only = pulls & (levers.sum(axis=1) == 1)
        if (found := best(only & (recommendable if (only & recommendable).any() else shown))) is not None:
            alone[lever] = found
    proven = {lever: each for lever, each in alone.items() if recommendable[each] and gains(each, reference)}

    allowed = recommendable.copy()
    winner = highest = best(allowed, MOST_TRIES)
    for lever, pulls in zip(LEVERS * 2, [*levers.T] * 2, strict=True):  # dropping one can bring another in
        if winner is not None and pulls[winner] and lever not in proven:
            without = best(allowed & ~pulls)
            if not gains(winner, without):
                winner, allowed = without, allowed & ~pulls
    if winner is None or not levers[winner].any() or not gains(winner, reference):
        winner = max(proven.values(), key=lambda at: evidence.mean(at)[RECALL], default=None)

    believed = evidence.belief().mean
    chosen = reference if winner is None else winner
    better = shown & ~recommendable & (believed[:, RECALL] > (-1 if chosen is None else believed[chosen, RECALL]))
    return Choice(reference, winner, highest, alone, _top(believed, better, floor))


def _best(evidence: Evidence, among: NDArray, floor: float, reserve: int, tries: int) -> int | None:
    """It is measured on every unit, and meets the floor there."""
    for tried in range(MOST_TRIES + 1):
        believed, lacking = evidence.belief().mean, evidence.lacking
        whole = lacking == 0
        believed[whole, FLOORED] = evidence.values[whole, :, FLOORED].mean(axis=1)
        settled = _top(believed, among & whole, floor)
        hoped = _top(believed, among & (lacking <= max(evidence.cells_left - reserve, 0)), floor)
        if hoped is None or hoped == settled or tried == MOST_TRIES or (tried >= tries and settled is not None):
            break
        evidence.add([hoped])
    return settled


def _top(believed: NDArray, among: NDArray, floor: float) -> int | None:
    eligible = among & _meets(believed[:, FLOORED].clip(min=0), floor)
    return int(np.where(eligible, believed[:, RECALL], -np.inf).argmax()) if eligible.any() else None


def _meets(floored: NDArray, floor: float) -> NDArray:
    return floored >= floor - 1e-12
