"""How temperature reshapes a next-token distribution (Parupudi et al., arXiv 2606.01451). Everything is in nats.

p is softmax(z), before temperature, and q is softmax(z / T), after it.
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FEATURES = (
    *("width_90_pre", "width_95_pre", "width_90_post", "width_95_post", "retained_mass_90"),
    *("kl_pre_post", "kl_post_pre", "js", "tv", "l2", "hellinger", "top1_shift"),
)
AGGREGATES = ("mean", "median", "p10", "p90", "max")
BASELINES = ("self_perplexity", "mean_entropy", "top1_margin", "gzip_ratio")
SIGNAL = "width_90_pre_p10"  # the paper's best sign of incoherence
PER_RESPONSE = (*(f"{feature}_{aggregate}" for feature in FEATURES for aggregate in AGGREGATES), *BASELINES)
LEVELS = (0.90, 0.95)

_BINS = 2048
_NEGLIGIBLE = 30  # nats below the top; ten million such tokens hold under 1e-6 of the mass
_FLOOR = -80  # of a log-probability that is exponentiated: lower ones give denormal floats, which are slow


def reshape_features(logits: Tensor, temperature: float | Tensor) -> dict[str, Tensor]:
    """Each feature [...] of `logits` [..., V], at one temperature above 0 or one for each position."""
    logits = torch.as_tensor(logits)
    temperatures = torch.as_tensor(temperature, device=logits.device).expand(logits.shape[:-1]).flatten()
    if not (temperatures > 0).all():
        raise ValueError("The reshape features need a temperature above 0.")
    table = token_table(logits.reshape(-1, logits.size(-1)), temperatures)
    return {name: column.view(logits.shape[:-1]) for name, column in zip(FEATURES, table.unbind(1), strict=False)}


@torch.no_grad()
def token_table(logits: Tensor, temperatures: Tensor) -> Tensor:
    """[N, 15] the features in order, then p's entropy, its top-1 margin and the log of its normaliser."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    top, first = logits.max(dim=1, keepdim=True)
    t = temperatures.to(logits.dtype)[:, None]
    z = (logits - top).clamp_(min=-1e30)  # a masked token must give 0 * finite
    p, q = z.clamp(min=_FLOOR).exp_(), (z / t).clamp_(min=_FLOOR).exp_()
    if (z.amin(dim=1) <= -1e30).any():
        present = z > -1e30
        p, q = p * present, q * present
    p_sum, q_sum = p.sum(dim=1, keepdim=True), q.sum(dim=1, keepdim=True)
    p, q = p.div_(p_sum), q.div_(q_sum)
    *widths, retained = _widths(z, p, q, t)

    scratch = torch.empty_like(p)

    def dot(one: Tensor, other: Tensor) -> Tensor:
        return torch.mul(one, other, out=scratch).sum(dim=1, keepdim=True)

    z_under_p, z_under_q, log_ratio = dot(p, z), dot(q, z), (q_sum / p_sum).log()
    p_entropy, q_entropy = p_sum.log() - z_under_p, q_sum.log() - z_under_q / t
    middle = torch.lerp(p, q, 0.5).clamp_(min=math.exp(_FLOOR))
    js = -dot(middle, torch.log(middle, out=scratch)) - (p_entropy + q_entropy) / 2
    difference = torch.sub(p, q, out=middle)
    tv = torch.abs(difference, out=scratch).sum(dim=1, keepdim=True) / 2
    l2 = torch.linalg.vector_norm(difference, dim=1, keepdim=True)
    second = p.scatter(1, first, 0).amax(dim=1, keepdim=True)
    hellinger = torch.linalg.vector_norm(p.sqrt_().sub_(q.sqrt_()), dim=1, keepdim=True) / math.sqrt(2)
    divergences = [z_under_p * (1 - 1 / t) + log_ratio, z_under_q * (1 / t - 1) - log_ratio, js]
    distances = [*(each.clamp(min=0) for each in divergences), tv, l2, hellinger]
    columns = [*widths, retained, *distances, 1 / q_sum - 1 / p_sum]
    return torch.cat([*columns, p_entropy, 1 / p_sum - second, top + p_sum.log()], dim=1)


def _widths(z: Tensor, p: Tensor, q: Tensor, t: Tensor) -> list[Tensor]:
    """[N, 1] each: the four widths, then q's mass on the first one's tokens.

    p and q rank tokens alike. One histogram of the logits finds the bin in which each mass is reached, so only the few
    tokens of those bins are sorted.
    """
    span = torch.minimum(-z.amin(dim=1, keepdim=True), _NEGLIGIBLE * t.clamp(min=1)).clamp(min=1e-6)
    bins = (z * (-_BINS / span)).clamp_(max=_BINS - 1).long()
    ones = z.new_ones(1, 1).expand_as(z)
    totals = [z.new_zeros(len(z), _BINS + 1) for _ in range(3)]  # [b] is the total of the bins before b
    for total, values in zip(totals, (p, q, ones), strict=True):
        total[:, 1:] = z.new_zeros(len(z), _BINS).scatter_add_(1, bins, values).cumsum(dim=1)
    wanted = [(side, level) for side in (0, 1) for level in LEVELS]
    edges = torch.stack([(totals[side][:, 1:] < level).sum(dim=1) for side, level in wanted], dim=1)
    edges = edges.clamp(max=_BINS - 1)

    at_edge = torch.zeros(len(z), _BINS, dtype=torch.bool, device=z.device).scatter_(1, edges, True).gather(1, bins)
    rows, tokens = at_edge.nonzero(as_tuple=True)
    counts = torch.bincount(rows, minlength=len(z))
    places = torch.arange(len(rows), device=z.device) - (counts.cumsum(0) - counts)[rows]
    few = torch.zeros(len(z), max(int(counts.max()), 1), dtype=torch.long, device=z.device)
    few[rows, places] = tokens
    padding = torch.arange(few.size(1), device=z.device) >= counts[:, None]
    few = few.gather(1, z.gather(1, few).masked_fill_(padding, -math.inf).argsort(dim=1, descending=True))
    bin_of, masses = bins.gather(1, few).masked_fill_(padding, -1), (p.gather(1, few), q.gather(1, few))

    taken = []
    for (side, level), edge in zip(wanted, edges[:, :, None].unbind(1), strict=True):
        own = masses[side] * (bin_of == edge)
        before = totals[side].gather(1, edge) + own.cumsum(dim=1) - own
        taken.append((bin_of == edge) & (before < level - 4 * torch.finfo(z.dtype).eps))
    widths = totals[2].gather(1, edges) + torch.stack([each.sum(dim=1) for each in taken], dim=1)
    retained = totals[1].gather(1, edges[:, :1]) + (masses[1] * taken[0]).sum(dim=1, keepdim=True)
    return [*widths.split(1, dim=1), retained.clamp(max=1)]


def tokens_seen(logits: Tensor, temperatures: Tensor, source: Tensor, tokens: Tensor, top_k: int | None) -> Tensor:
    """[B, 15] as `token_table`, ending in log p of `tokens` [B], each drawn from its `source` among `logits` [D, V].

    With `top_k`, p and q are renormalised as in the paper: over that many logits, and the token's own.
    """
    own = logits[source, tokens].float()
    if top_k is None or top_k >= logits.size(1):
        table = token_table(logits, temperatures)[source]
    else:
        kept, ids = (each[source] for each in logits.topk(top_k, sorted=False))
        extra = own.masked_fill((ids == tokens[:, None]).any(dim=1), -math.inf)
        table = token_table(torch.cat([kept.float(), extra[:, None]], dim=1), temperatures[source])
    table[:, -1] = own - table[:, -1]
    return table


def per_response(table: NDArray | Sequence[NDArray], text: str) -> dict[str, float]:
    """From a response's `tokens_seen` [L, 15]: each feature's aggregates, such as `js_p90`, and the baselines."""
    table = np.asarray(table, dtype=np.float64)
    features, (entropy, margin, log_p) = table[:, : len(FEATURES)], table[:, len(FEATURES) :].mean(axis=0)
    aggregates = np.vstack([features.mean(axis=0), np.percentile(features, [50, 10, 90, 100], axis=0)])
    data = text.encode(errors="backslashreplace")  # gzip's header is left out below: it would swamp a short text
    gzip_ratio = len(zlib.compress(data, 9, wbits=-15)) / len(data) if data else 1
    values = [*aggregates.T.ravel(), math.exp(min(-log_p, 700)), entropy, margin, gzip_ratio]
    return {name: float(f"{value:.6g}") for name, value in zip(PER_RESPONSE, values, strict=True)}
