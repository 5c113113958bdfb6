"""The SFT objectives, each with its own settings. To add one, write its class and list it in `OBJECTIVES`."""

import math
from dataclasses import dataclass, field, fields, make_dataclass

from torch import Tensor

from .base import Batches, Gather, Objective, State, Terms, for_argparse, setting
from .branches import Branches
from .tokens import Tokens
from .truncation import ScoreWindow, keep_highest, keep_lowest

NOTHING_BRANCHES = "`branch_gem` would be plain NLL: no prompt has two different completions. Use `nll`."
_UP_TO_ONE = "in (0, 1]", lambda value: 0 < value <= 1


def c_div(tokens: Tokens, alpha: float) -> Tensor:
    """[N] q^(1 - alpha), taken in log space because q itself can underflow."""
    return ((1 - alpha) * tokens.log_q).exp()


def tailr(tokens: Tokens, gamma: float) -> Tensor:
    """[N] q / (gamma + (1 - gamma) q)."""
    q = tokens.q
    return q / (gamma + (1 - gamma) * q)


def lambda_pr(tokens: Tokens, lam: float, gamma: float) -> Tensor:
    """[N] r^(l - 1) * 1[q <= delta] * TaiLr's weight; r = lambda^(1 / L), delta = gamma r / (gamma r + 1 - r)."""
    log_r = math.log(lam) / tokens.lengths[tokens.sequence]
    gamma_r = gamma * log_r.exp()
    delta = gamma_r / (gamma_r - log_r.expm1())  # expm1 keeps 1 - r accurate on long sequences
    return (tokens.offset * log_r).exp() * (tokens.q <= delta) * tailr(tokens, gamma)


@dataclass
class CDiv(Objective):
    c_div_alpha: float = setting(
        1.5,
        "`c_div`: tokens weigh q^(1 - alpha). Above 1 favours recall, below precision.",
        "above 0",
        lambda alpha: 0 < alpha < math.inf,
    )

    def weights(self, tokens: Tokens) -> Tensor:
        return c_div(tokens, self.c_div_alpha)


class Gold(Objective):
    def weights(self, tokens: Tokens) -> Tensor:
        return c_div(tokens, 0.5)


class Dft(Objective):
    def weights(self, tokens: Tokens) -> Tensor:
        return tokens.log_q.exp()


@dataclass
class TaiLr(Objective):
    tailr_gamma: float = setting(0.1, "`tailr`: gamma, in (0, 1]. Near 0 it is NLL, and at 1 it is DFT.", *_UP_TO_ONE)

    def weights(self, tokens: Tokens) -> Tensor:
        return tailr(tokens, self.tailr_gamma)


@dataclass
class LambdaPR(Objective):
    needs_whole_sequences = True
    remedy_for_starving = (
        "It drops every token whose probability is above a threshold: raise `pr_gamma`, or move `pr_lambda` towards 1."
    )
    pr_lambda: float = setting(
        0.9, "`lambda_pr`: the point of the precision-recall curve to train for, in (0, 1].", *_UP_TO_ONE
    )
    pr_gamma: float = setting(
        0.01, "`lambda_pr`: gamma, in (0, 1]. Small values drop all but unlikely tokens.", *_UP_TO_ONE
    )

    def weights(self, tokens: Tokens) -> Tensor:
        return lambda_pr(tokens, self.pr_lambda, self.pr_gamma)


@dataclass
class Gem(Objective):
    gem_beta: float = setting(
        0.7, "`gem`: beta, in (0, 1]. At 1 it is NLL, and lower values flatten the model.", *_UP_TO_ONE
    )

    @property
    def temperature(self) -> float:
        return self.gem_beta

    def terms(self, tokens: Tokens) -> Terms:
        return Terms(self.weights(tokens), self.gem_beta * tokens.tempered_log_probs)


@dataclass
class BranchGem(Objective):
    needs_whole_sequences = True
    branch_beta: float = setting(
        0.5, "`branch_gem`: GEM's beta, in (0, 1], where a prompt's references part ways.", *_UP_TO_ONE
    )

    @property
    def temperature(self) -> float:
        return self.branch_beta

    def prepare(self, batches: Batches) -> str:
        self._branches = Branches.find(batches)
        if not self._branches.share:
            raise ValueError(NOTHING_BRANCHES)
        return f"{self._branches.share:.1%} of the supervised tokens are where a prompt's references part ways."

    def terms(self, tokens: Tokens) -> Terms:
        at_branch = self._branches.in_batch(tokens.batch, tokens.mask)[tokens.mask]
        flattened = self.branch_beta * tokens.tempered_log_probs
        return Terms(self.weights(tokens), flattened.where(at_branch, tokens.log_probs))


@dataclass
class TruncR(Objective):
    needs_whole_sequences = True
    remedy_for_starving = (
        "Lower `trunc_fraction`. If scores are still improving fast, also lower `trunc_window` or raise "
        "`nll_warmup_steps`."
    )
    state_name = "truncation"
    keep = staticmethod(keep_lowest)
    trunc_fraction: float = setting(
        0.25, "`truncr`, `trunc`: the share of sequences dropped.", "in [0, 1)", lambda share: 0 <= share < 1
    )
    trunc_window: int = setting(
        256, "`truncr`, `trunc`: how many recent sequences set the threshold.", "at least 1", lambda size: size >= 1
    )
    trunc_score: str = setting(
        "mean",
        "`truncr`, `trunc`: score a sequence by the mean or the sum of its token log-probabilities.",
        "`mean` or `sum`",
        lambda name: name in ("mean", "sum"),
        choices=["mean", "sum"],
    )

    @property
    def sequences_to_judge(self) -> int:
        """Whole sequences are dropped by chance, and all of them for a while when the window is out of date."""
        return max(256, 2 * self.trunc_window)

    def start_from(self, state: State) -> None:
        self._window, self._step_scores = ScoreWindow(self.trunc_window), list[float]()
        if state.get("score") == self.trunc_score:
            for scores in state["steps"]:
                self._window.add_step(scores)

    def weights(self, tokens: Tokens) -> Tensor:
        return self.keep(tokens.scores(self.trunc_score), self._window.scores(), self.trunc_fraction)[tokens.sequence]

    def observe(self, tokens: Tokens) -> None:
        self._step_scores += filter(math.isfinite, tokens.scores(self.trunc_score).tolist())

    def end_step(self, gather: Gather) -> State:
        self._window.add_step([score for scores in gather(self._step_scores) for score in scores])
        self._step_scores = []
        return {"score": self.trunc_score, "steps": self._window.steps}


class Trunc(TruncR):
    keep = staticmethod(keep_highest)


OBJECTIVES: dict[str, type[Objective]] = {
    "nll": Objective,
    "truncr": TruncR,
    "c_div": CDiv,
    "lambda_pr": LambdaPR,
    "gem": Gem,
    "branch_gem": BranchGem,
    "trunc": Trunc,
    "gold": Gold,
    "tailr": TaiLr,
    "dft": Dft,
}

_SETTINGS = {each.name: each for objective in OBJECTIVES.values() for each in fields(objective)}
ObjectiveSettings = make_dataclass(
    "ObjectiveSettings",
    [(name, each.type, field(default=each.default, metadata=for_argparse(each))) for name, each in _SETTINGS.items()],
    namespace={"__doc__": "Every objective's settings: the fields that `CoverageSFTConfig` adds to `SFTConfig`."},
)
ObjectiveSettings.__module__ = __name__
