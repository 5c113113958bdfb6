"""The search against a full grid, over many splits of the grid's prompts."""

import numpy as np

from benchmarks.frontier.size import sized
from trl_coverage.studies.sweep.analyses.search.choosing import cells_allowed, choose, search
from trl_coverage.studies.sweep.analyses.search.evidence import RECALL, Evidence
from trl_coverage.studies.sweep.analyses.search.space import Space
from trl_coverage.studies.sweep.config import DEFAULT_TEMPERATURES
from trl_coverage.studies.sweep.search_keys import DEFAULT_CUTS

SPLITS = sized(100, 2)


def replay(variants, tables):
    """The mean held-out recall of each way to choose, and how often a search takes noise for a gain.

    For the second, every model and decoder gets the mean figures of the temperatures alone, and keeps its own noise.
    """
    space = Space(variants, DEFAULT_CUTS, DEFAULT_TEMPERATURES)
    values = np.moveaxis(tables, 1, 3).reshape(len(space.settings), -1, 2)[:, :, [0, 0, 1]]
    every, units, plain = np.ones(len(values), dtype=bool), values.shape[1] // 2, len(space.plain)
    means = values.mean(axis=1, keepdims=True)
    no_gain = values - means + np.tile(means[:plain], (len(values) // plain, 1, 1))

    def evidence_of(table, cells):
        return Evidence(space, table[:plain], lambda asked: table[tuple(np.transpose(asked))], cells)

    def searched(table):
        return search(evidence_of(table, cells_allowed(plain, units, units)), every, every, 0, units)

    recalls, false_gains = [], []
    for seed in range(SPLITS):
        rng = np.random.default_rng(seed)
        order = rng.permutation(values.shape[1])
        selection, test = values[:, order[:units]], values[:, order[units:], RECALL].mean(axis=1)
        whole = evidence_of(selection, np.inf)
        whole.add(range(len(values)))
        choices = searched(selection), choose(whole, every, every, 0)
        picks = [each.reference if each.winner is None else each.winner for each in choices]
        unchecked = choices[0].highest, selection[:, :, RECALL].mean(axis=1).argmax()
        recalls.append(test[[choices[0].reference, *picks, *unchecked]])
        # With replacement: half of a fixed set has means that vary less than those of new prompts.
        false_gains.append(searched(no_gain[:, rng.integers(values.shape[1], size=units)]).winner is not None)
    names = ("Best temperature alone", "Search", "Full grid", "Search, with no check for noise", "Full grid, likewise")
    return dict(zip(names, np.mean(recalls, axis=0).tolist(), strict=True)), float(np.mean(false_gains))
