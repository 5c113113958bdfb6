"""Fitting a temperature, against planted ones and direct searches."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from trl_coverage.studies.calibration.temperature import fit_temperature, token_slopes


def planted(tau, tokens, vocabulary):
    torch.manual_seed(0)
    logits = 3 * torch.randn(tokens, vocabulary)
    return logits, torch.multinomial((logits / tau).softmax(dim=1), 1)[:, 0]


def fits(logits, gold):
    return list(map(fit_temperature, sum(token_slopes(z, int(y)) for z, y in zip(logits, gold, strict=True))))


@pytest.mark.parametrize("tau", [0.4, 1.0, 2.5])
def test_nll_recovers_a_planted_temperature_and_is_at_the_true_optimum(tau):
    logits, gold = planted(tau, 2000, 30)
    fit = fits(logits, gold)[0]
    direct = minimize_scalar(
        lambda t: cross_entropy(logits.double() / t, gold).item(), bounds=(0.1, 10), options={"xatol": 1e-8}
    )
    assert fit.tau == pytest.approx(tau, rel=0.06) and fit.tau == pytest.approx(direct.x, rel=1e-5) and not fit.at_edge


def test_selective_smoothing_matches_a_dense_grid():
    logits, gold = planted(1.0, 200, 30)
    grid, first = torch.linspace(1, 6, 2001, dtype=torch.float64), logits.argmax(dim=1) == gold
    log_p = (logits / grid[:, None, None]).log_softmax(dim=2)
    losses = -torch.where(first, 0.5 * log_p[:, range(200), gold], 0.5 * log_p.mean(dim=2)).sum(dim=1)
    assert 0 < losses.argmin() < 2000
    assert fits(logits, gold)[1].tau == pytest.approx(grid[losses.argmin()].item(), abs=0.0025)


def test_a_large_vocabulary_with_masked_tokens():
    """One token against 150,000 equal ones is the sharpest curve there is, and has a closed form."""
    logits = torch.cat([torch.tensor([20.0]), torch.zeros(150_000), torch.tensor([-torch.inf, torch.finfo().min])])
    nll, smoothing = fits(logits.expand(4, -1), [0, 0, 0, 5])
    assert nll.tau == pytest.approx(20 / np.log(3 * 150_000), rel=1e-4) and not smoothing.at_edge


def test_an_optimum_at_the_edge_is_flagged():
    logits, _ = planted(1.0, 20, 30)
    assert [(fit.tau, fit.at_edge) for fit in fits(logits, logits.argmax(dim=1))] == [(0.1, True)] * 2
    assert [(fit.tau, fit.at_edge) for fit in fits(logits, logits.argmin(dim=1))] == [(10, True)] * 2
