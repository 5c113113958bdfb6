"""Drawing the next token of each row, exactly from softmax(z / T)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trl_coverage.sampling.params import SamplingParams


def log_probabilities(logits: Tensor, temperatures: Tensor, params: SamplingParams) -> Tensor:
    """[B, V] in float32, truncated as `params` say. A temperature [B] of 0 is read as 1."""
    logits = logits.float()
    scaled = (logits - logits.amax(dim=1, keepdim=True)) / temperatures.where(temperatures > 0, 1)[:, None]
    return params.truncate(scaled).log_softmax(dim=1)


def draw_tokens(log_probs: Tensor, greedy: Tensor, source: Tensor, streams: Sequence[np.random.Generator]) -> Tensor:
    """[B] one token per stream, from its `source` [B] among the distributions `log_probs` [D, V] and `greedy` [D].

    An exponential race picks a block of the vocabulary, and a second one a token in it. A race, unlike inverting the
    cumulative sum, rarely changes its winner under rounding; two levels need 2 sqrt(V) random numbers instead of V.
    """
    vocabulary = log_probs.size(1)
    side = math.isqrt(vocabulary - 1) + 1
    chances = log_probs.softmax(dim=1)  # `exp` is several times slower where most are cut off
    blocks = torch.nn.functional.pad(chances, (0, side * side - vocabulary)).view(-1, side, side)
    times = np.stack([stream.standard_exponential(2 * side) for stream in streams]).clip(min=1e-30)
    clocks = torch.from_numpy(times).to(blocks.device, torch.float32).view(-1, 2, side)
    block = (blocks.sum(dim=2)[source] / clocks[:, 0]).argmax(dim=1)
    within = (blocks[source, block] / clocks[:, 1]).argmax(dim=1)
    drawn = block * side + within
    return log_probs.argmax(dim=1)[source].where(greedy[source], drawn) if greedy.any() else drawn
