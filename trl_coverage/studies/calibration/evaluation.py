"""The test split's figures, with 95% intervals from resampling whole groups of questions."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trl_coverage.core.intervals import ENOUGH_OUTCOMES, Estimate, around, binomial_interval, resample_counts

from .figures import FIGURES, Tally, auroc, reliability, risk_coverage
from .result import Bin, Figures, RiskCoverage

MOST_CURVE_POINTS = 200
Functions = Mapping[str, Callable[[Tally], NDArray]]


class Resampled(NamedTuple):
    draws: dict[str, NDArray]  # each figure's value, and then its value in each resample
    answers: int
    rarer: int  # the right answers or the wrong ones, whichever are fewer


class Evaluation:
    def __init__(self, groups: Sequence[str]) -> None:
        distinct, self.group_of = np.unique(groups, return_inverse=True)
        self.num_groups = len(distinct)

    def resample(self, scores: NDArray, correct: NDArray, functions: Functions = FIGURES) -> Resampled:
        """The resamples are the same at every call, so they pair."""
        weights = (counts[:, self.group_of] for counts in resample_counts(self.num_groups))
        tallies = (Tally.of(scores, correct, each) for part in ([np.ones((1, len(scores)))], weights) for each in part)
        values = np.concatenate([[function(tally) for function in functions.values()] for tally in tallies], axis=1)
        rarer = int(min(correct.sum(), (~correct).sum()))
        return Resampled(dict(zip(functions, values, strict=True)), len(correct), rarer)

    def figures(self, of: Resampled) -> Figures:
        # Where a bootstrap is too narrow. AUROC varies at most as a share of the rarer class does.
        trials, figures = {"accuracy": of.answers, "auroc": of.rarer}, {}
        for name, values in of.draws.items():
            few = of.rarer < ENOUGH_OUTCOMES or values[0] in (0, 1)
            figures[name] = self._figure(values, 0, trials.get(name) if few else None)
        return figures

    def differences(self, first: Resampled, second: Resampled) -> Figures:
        """The first less the second: paired, unless right or wrong answers are too few for that."""
        if min(first.rarer, second.rarer) >= ENOUGH_OUTCOMES:
            return {name: self._figure(values - second.draws[name], -1) for name, values in first.draws.items()}
        pairs = zip(self.figures(first).items(), self.figures(second).values(), strict=True)
        return {name: a and b and Estimate(a.value - b.value, a.low - b.high, a.high - b.low) for (name, a), b in pairs}

    def entropy_auroc(self, entropy: NDArray, correct: NDArray) -> Estimate | None:
        return self.figures(self.resample(-entropy, correct, {"auroc": auroc}))["auroc"]

    def abstaining(self, confidence: NDArray, correct: NDArray, threshold: float) -> Figures:
        """The share of questions answered, and the share of those answers that are wrong."""
        answered = confidence >= threshold

        def share(among: NDArray, hit: NDArray) -> Estimate | None:
            draws = self.resample(among, hit, {"share": _share_of_marked}).draws
            return self._figure(draws["share"], 0, int(among.sum()))

        return {"coverage": share(np.ones_like(answered), answered), "error_rate": share(answered, ~correct)}

    def _figure(self, values: NDArray, least: float, trials: int | None = None) -> Estimate | None:
        """With `trials`, at least as wide as the binomial interval."""
        if np.isnan(values[0]):
            return None
        found = around(float(values[0]), values[1:], self.num_groups)
        exact = binomial_interval(found.value, trials) if trials else found
        return found.covering(exact).within(least, 1)


@np.errstate(invalid="ignore")
def _share_of_marked(tally: Tally) -> NDArray:
    """The share that is right of those that score 1, where the others score 0."""
    return tally.right @ tally.scores / (tally.answers @ tally.scores)


def reliability_bins(confidence: NDArray, correct: NDArray) -> list[Bin]:
    filled = np.transpose(reliability(Tally.of(confidence, correct))).tolist()
    return [Bin(count=round(n), confidence=stated, accuracy=binomial_interval(share, n)) for n, stated, share in filled]


def risk_curve(confidence: NDArray, correct: NDArray) -> RiskCoverage:
    _, coverage, risk = risk_coverage(Tally.of(confidence, correct))
    kept = np.unique(np.linspace(0, len(risk) - 1, MOST_CURVE_POINTS).round().astype(int))
    return RiskCoverage(coverage=coverage[kept].tolist(), error_rate=risk[kept].tolist())
