"""The search on made-up figures, whose best setting is known."""

import numpy as np
import pytest

from trl_coverage.sampling.variants import Variant
from trl_coverage.studies.sweep.analyses.frontier.matching import Sampled, recall_at
from trl_coverage.studies.sweep.analyses.search.choosing import FINALISTS, cells_allowed, choose, search
from trl_coverage.studies.sweep.analyses.search.evidence import Evidence
from trl_coverage.studies.sweep.analyses.search.kept_gain import most_loss
from trl_coverage.studies.sweep.analyses.search.space import Space
from trl_coverage.studies.sweep.config import DEFAULT_TEMPERATURES
from trl_coverage.studies.sweep.search_keys import DEFAULT_CUTS

SPACE = Space([Variant(c, b) for c in (None, "1", "2") for b in (1, 0.75, 0.5)], DEFAULT_CUTS, DEFAULT_TEMPERATURES)
EVERY, UNITS = np.ones(len(SPACE.settings), dtype=bool), 64


def true_figures(blend=0.0, cut=0.0, both=0.0):
    rows = []
    for variant, cuts, t in SPACE.settings:
        moved, is_cut = 2 * (1 - variant.blend), cuts.min_p == 0.1
        recall = 0.4 - 0.3 * np.log(t) ** 2 + blend * moved + cut * is_cut + both * moved * is_cut
        rows.append([(precision := 0.9 - 0.3 * t - 0.2 * moved), precision, recall])
    return np.array(rows)


def searched(truth, seed, floor=0.0, recommendable=EVERY):
    rng = np.random.default_rng(seed)
    table = truth[:, None] + rng.normal(0, 0.1, (1, UNITS, 3)) + rng.normal(0, 0.08, (len(truth), UNITS, 3))
    asked = []

    def measure(cells):
        asked.extend(cells)
        return table[tuple(np.transpose(cells))]

    evidence = Evidence(SPACE, table[:7], measure, cells_allowed(7, UNITS, UNITS))
    choice = search(evidence, EVERY, recommendable, floor, UNITS)
    assert len(set(asked)) == len(asked) <= (4 * 7 - FINALISTS) * UNITS
    return choice, table


def test_it_comes_within_three_percent_of_the_best_setting():
    truth = true_figures(blend=0.1, cut=0.06)
    found = [truth[searched(truth, seed)[0].winner, 2] for seed in range(6)]
    assert np.mean(found) > 0.97 * truth[:, 2].max()


def test_noise_seldom_passes_for_a_gain():
    assert sum(searched(true_figures(), seed)[0].winner is not None for seed in range(20)) <= 3


def test_a_lever_that_adds_nothing_is_left_out():
    choices = [searched(true_figures(blend=0.15), seed)[0] for seed in range(10)]
    pulled, by_the_highest = (SPACE.levers[[getattr(each, name) for each in choices]] for name in ("winner", "highest"))
    assert pulled[:, 2].all() and pulled[:, :2].sum() <= 4 < by_the_highest[:, :2].sum()


def test_levers_that_only_gain_together_stay():
    table = true_figures(both=0.2)[:, None] + np.random.default_rng(0).normal(0, 0.02, (len(EVERY), UNITS, 3))
    evidence = Evidence(SPACE, table[:7], lambda cells: table[tuple(np.transpose(cells))], np.inf)
    evidence.add(range(len(EVERY)))
    winner = SPACE.settings[choose(evidence, EVERY, EVERY, 0).winner]
    assert (winner.variant.blend, winner.cuts.min_p, winner.temperature) == (0.5, 0.1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_winner_meets_the_floor_on_the_whole_selection_split(seed):
    choice, table = searched(true_figures(blend=0.2), seed, floor=0.48)
    assert table[choice.winner, :, 0].mean() >= 0.48 and SPACE.settings[choice.winner].variant.blend < 1


def test_what_may_not_be_recommended_is_only_shown():
    choice, _ = searched(true_figures(blend=0.2), 0, recommendable=~SPACE.levers[:, 2])
    assert not SPACE.levers[choice.winner or 0, 2] and SPACE.levers[choice.barred, 2]


@pytest.mark.parametrize(("start", "most"), [(3.0, 2.1), (1.5, 2.0), (None, 2.0)])
def test_a_cure_may_lose_a_tenth_of_the_gain_and_nothing_where_there_was_none(start, most):
    assert most_loss(start, tuned=2.0) == pytest.approx(most)


@pytest.mark.parametrize(("units", "by_blocks", "trials"), [(5, True, 400), (60, False, 100)])
def test_the_matched_gains_interval_allows_for_the_noise_of_its_level(monkeypatch, units, by_blocks, trials):
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 100)
    rng, covered = np.random.default_rng(0), 0
    for _ in range(trials):  # all three points lie on one line
        figures = np.array([[0.8, 0.4, 0.6], [0.2, 0.6, 0.4]]) + rng.normal(
            0, [[0.03, 0.03, 0.1], [0.02] * 3], (units, 2, 3)
        )
        found = recall_at([figures[:, :, :2], figures[:, :, 2:]], None, Sampled(by_blocks, 10_000))
        covered += found.low <= 0 <= found.high
    assert covered >= 0.85 * trials  # with the level held fixed it is about a half
