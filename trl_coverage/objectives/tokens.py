"""The supervised tokens of a batch, grouped by the sequence that they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

IGNORED = -100  # the label of a token that is not supervised


@dataclass(frozen=True)
class Tokens:
    """N supervised tokens from S sequences, in order."""

    log_probs: Tensor  # [N] float32, with gradient
    sequence: Tensor  # [N] the index of each token's sequence
    lengths: Tensor  # [S] supervised tokens per sequence, never zero
    mask: Tensor  # [B, T - 1] where the N are in the batch
    batch: Mapping[str, Tensor] = field(default_factory=dict)
    # [N] each, for an objective that asks, and else empty.
    tempered_log_probs: Tensor = field(default_factory=Tensor)  # log softmax(z / its temperature), with gradient
    start_log_q: Tensor = field(default_factory=Tensor)  # under the model as it was before training

    @classmethod
    def from_batch(cls, log_probs: Tensor, mask: Tensor, position_ids: Tensor | None = None) -> "Tokens":
        """Select from `log_probs` [B, T] by `mask` [B, T]. A sequence starts at each row and at each position 0."""
        if position_ids is None:
            starts = torch.zeros_like(mask)
        else:
            starts = (position_ids[:, : mask.size(1)] == 0).to(mask.device).expand_as(mask).clone()
        starts[:, :1] = True
        owner = starts.flatten().cumsum(0)[mask.flatten()]
        _, sequence, lengths = owner.unique_consecutive(return_inverse=True, return_counts=True)
        return cls(log_probs[mask].float(), sequence, lengths, mask)

    @property
    def log_q(self) -> Tensor:
        """[N] the log-probabilities without gradient."""
        return self.log_probs.detach()

    @property
    def q(self) -> Tensor:
        """[N] probabilities. Rounding can leave a log-probability just above zero."""
        return self.log_q.exp().clamp(max=1)

    @property
    def offset(self) -> Tensor:
        """[N] how many supervised tokens precede each one in its sequence."""
        first = self.lengths.cumsum(0) - self.lengths
        return torch.arange(len(self.log_q), device=self.log_q.device) - first[self.sequence]

    def scores(self, reduction: str) -> Tensor:
        """[S] the `mean` or `sum` of each sequence's log-probabilities."""
        sums = self.log_q.new_zeros(len(self.lengths)).index_add(0, self.sequence, self.log_q)
        return sums / self.lengths if reduction == "mean" else sums
