"""What an SFT objective is. The loss is -sum(weights * values) / N, over the supervised tokens of a step."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from .tokens import Tokens

T = TypeVar("T")
Batches = Callable[[], Iterable[Mapping[str, Tensor]]]  # each call makes one pass over the training data
RULE = "trl_coverage_rule"
State = dict[str, Any]  # as JSON holds it


class Gather(Protocol):
    def __call__(self, value: T, /) -> list[T]:
        """`value` from every replica."""


class Terms(NamedTuple):
    weights: Tensor  # [N] without gradient
    values: Tensor  # [N] with gradient


def setting(default: T, meaning: str, allowed: str, is_valid: Callable[[T], bool], **metadata: object) -> T:
    """A field of an objective. It becomes a field of `CoverageSFTConfig`, a recipe key and a flag."""
    return field(default=default, metadata={"help": meaning, **metadata, RULE: (allowed, is_valid)})


def for_argparse(each: Field[object]) -> dict[str, object]:
    return {key: value for key, value in each.metadata.items() if key != RULE}


def out_of_range(settings: "Objective") -> Iterator[str]:
    for each in fields(settings):
        allowed, is_valid = each.metadata[RULE]
        if not is_valid(value := getattr(settings, each.name)):
            yield f"`{each.name}` must be {allowed}; got {value!r}."


@dataclass
class Objective:
    """As it stands, plain NLL. Override `weights`, or `terms` to train on something else than log q."""

    needs_whole_sequences: ClassVar[bool] = False  # if it reads positions or lengths
    needs_start_model: ClassVar[bool] = False  # fills `Tokens.start_log_q`
    remedy_for_starving: ClassVar[str] = "Raise `nll_warmup_steps`."
    state_name: ClassVar[str] = "objective"  # in a checkpoint

    max_token_weight: float | None = setting(
        10.0,
        "A cap on each token's weight, for `c_div`. `None` is no cap, as published.",
        "above 0, or None for no cap",
        lambda cap: cap is None or cap > 0,
    )
    nll_warmup_steps: int = setting(
        0, "Optimizer steps of plain NLL before the objective takes over.", "at least 0", lambda steps: steps >= 0
    )

    @property
    def temperature(self) -> float | None:
        """That of `Tokens.tempered_log_probs`, if the objective reads them."""
        return None

    @property
    def sequences_to_judge(self) -> int:
        """How many must be seen before the objective can be called starved."""
        return 0

    def prepare(self, batches: Batches) -> str | None:
        """Read the training data. May return a line to print, or raise `ValueError` to refuse the data."""
        return None

    def weights(self, tokens: Tokens) -> Tensor:
        return torch.ones_like(tokens.log_q)

    def terms(self, tokens: Tokens) -> Terms:
        return Terms(self.weights(tokens), tokens.log_probs)

    def observe(self, tokens: Tokens) -> None:
        """See each training micro-batch of this rank, during the warm-up too."""

    def end_step(self, gather: Gather) -> State | None:
        """On every rank, after each optimizer step. Returns what a checkpoint must hold."""
        return None

    def start_from(self, state: State) -> None:
        """As training begins, with what `end_step` last returned. Empty for a fresh run."""
