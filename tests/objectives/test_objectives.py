"""The pure maths, on values worked by hand and against the plain versions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oracle
from trl_coverage.objectives.preference import calibrated_loss, centered, fixed_rewards
from trl_coverage.objectives.sft import OBJECTIVES, ObjectiveSettings, c_div, lambda_pr, tailr
from trl_coverage.objectives.tokens import Tokens
from trl_coverage.objectives.truncation import ScoreWindow, keep_highest, keep_lowest
from trl_coverage.training.callbacks.drift import drift_metrics
from trl_coverage.training.common.arguments import settings_in
from trl_coverage.training.sft.weight_totals import WeightTotals


def one_sequence(*q):
    return Tokens.from_batch(torch.tensor([q]).log(), torch.ones(1, len(q), dtype=torch.bool))


def window(*scores):
    return torch.tensor(scores, dtype=torch.float64)


def test_worked_token_weights():
    tokens = one_sequence(0.25, 0.5, 0.9)
    assert c_div(tokens, 2).tolist() == pytest.approx([4, 2, 1 / 0.9])
    assert tailr(tokens, 0.5).tolist() == pytest.approx([0.4, 2 / 3, 0.9 / 0.95])
    # r = 1/2 and delta = 1/3, so only the first two pass; the second is discounted by r.
    assert lambda_pr(one_sequence(0.25, 0.25, 0.5), 1 / 8, 0.5).tolist() == pytest.approx([0.4, 0.2, 0])


@pytest.mark.parametrize(("length", "delta"), [(8, 3.0e-5), (512, 2.2e-3)])
def test_lambda_pr_threshold_survives_float32(length, delta):
    weights = lambda_pr(one_sequence(delta * 0.97, delta * 1.03, *[0.5] * (length - 2)), 0.1, 1e-5)
    assert weights[0] > 0 and weights[1] == 0


def test_lambda_pr_at_one_is_tailr_even_for_a_certain_token():
    tokens = one_sequence(0.01, 0.5, 1.0000002)
    assert lambda_pr(tokens, 1, 0.3).tolist() == tailr(tokens, 0.3).tolist()


@pytest.mark.parametrize("alpha", [0.5, 1.4, 2])
def test_c_div_settles_on_the_data_at_temperature_alpha(alpha):
    data, logits = torch.tensor([0.6, 0.3, 0.1]), torch.zeros(3, requires_grad=True)
    for _ in range(1500):
        log_q = logits.log_softmax(0)
        loss = -(data * c_div(one_sequence(*log_q.exp().tolist()), alpha) * log_q).sum()
        logits = logits - 0.3 * torch.autograd.grad(loss, logits)[0]
    torch.testing.assert_close(logits.softmax(0), (data.log() / alpha).softmax(0), atol=1e-3, rtol=0)


@given(
    st.lists(st.lists(st.one_of(st.none(), st.floats(-12, -0.01)), max_size=7), min_size=1, max_size=6),
    st.sampled_from(list(OBJECTIVES)),
    st.sampled_from(["mean", "sum"]),
)
def test_a_packed_row_is_weighed_as_its_sequences(sequences, loss_type, trunc_score):
    """None marks an unsupervised position, such as a user's turn between two of the assistant's."""
    flat = [value for sequence in sequences for value in (*sequence, None)]
    positions = [at for sequence in sequences for at in range(len(sequence) + 1)]
    tokens = Tokens.from_batch(
        torch.tensor([[value or 0.0 for value in flat]]),
        torch.tensor([[value is not None for value in flat]]),
        torch.tensor([positions]),
    )
    settings = ObjectiveSettings(trunc_score=trunc_score, pr_lambda=0.3, max_token_weight=None)
    earlier = [-9.13, -4.71, -2.37, -1.09]
    supervised = [[value for value in sequence if value is not None] for sequence in sequences]
    expected = [w for each in supervised if each for w in oracle.weights(loss_type, each, vars(settings), earlier)]
    objective = settings_in(settings, OBJECTIVES[loss_type])
    objective.start_from({"score": trunc_score, "steps": [earlier]})
    assert objective.weights(tokens).tolist() == pytest.approx(expected, rel=1e-4)


def test_truncation_keeps_opposite_ends():
    scores, earlier = torch.tensor([-5.0, -3.2, -1.8, 0.0]), window(-4, -3, -2, -1)
    assert keep_lowest(scores, earlier, 0.75).tolist() == [1, 0, 0, 0]  # the threshold is -3.25
    assert keep_highest(scores, earlier, 0.75).tolist() == [0, 0, 0, 1]  # the threshold is -1.75
    assert keep_lowest(scores, window(), 0.75).tolist() == keep_lowest(scores, earlier, 0).tolist() == [1] * 4


def test_ties_share_what_is_left_to_keep_despite_rounding():
    earlier = window(-5, -2, -2.000001, -1.999999, -2)
    assert keep_lowest(torch.tensor([-5, -2.000002, -1]), earlier, 0.4).tolist() == pytest.approx([1, 0.5, 0])


@given(st.lists(st.integers(-4, 0), min_size=1, max_size=40), st.floats(0.01, 0.99))
def test_the_windows_kept_share_is_as_asked(scores, drop):
    earlier = window(*scores)
    for keep in (keep_lowest, keep_highest):
        kept = keep(earlier.float(), earlier, drop).mean().item()
        assert kept == pytest.approx(1 - drop, abs=1 / len(scores))


def test_the_window_holds_the_fewest_whole_steps_that_fill_it():
    recent, held = ScoreWindow(4), []
    for step in ([1, 2, 3], [4, 5], [6], [7], [8, 9, 10, 11]):
        recent.add_step(step)
        held.append(recent.scores().tolist())
    assert held == [[1, 2, 3], [1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6], [4, 5, 6, 7], [8, 9, 10, 11]]


@pytest.mark.parametrize(
    ("loss_type", "weight", "expected"),
    [("cal_dpo", 1, 36.451413), ("cal_dpo", 0.5, 18.326413), ("cal_ipo", 1, 48.5), ("cal_slic", 1, 37.1)],
)
def test_worked_preference_losses(loss_type, weight, expected):
    loss = calibrated_loss(loss_type, torch.tensor([[1, -0.5]]), fixed_rewards(1, "cpu"), 0.1, weight)
    assert loss.item() == pytest.approx(expected)


def test_a_centered_gap_of_one_gives_the_papers_targets():
    assert centered(torch.tensor([[8.0, 7.0]])).tolist() == [[0.5, -0.5]]


def test_worked_drift_metrics():
    ratios, rewards = np.array([[10.0, -5], [-2, -5], [-2, 5]]), np.array([[0.5, -0.5]] * 3)
    assert drift_metrics(ratios, rewards, np.array([1, 4, 7]), beta=0.1) == pytest.approx(
        {
            "drift/chosen": 0.2,
            "drift/rejected": -1 / 6,
            "drift/chosen_p10": -0.2,
            "drift/chosen_below_zero": 2 / 3,
            "drift/chosen_per_token": 0.5,
            "drift/calibration_error": math.sqrt((0.25 + 0.49 + 0.49 + 1) / 6),
        }
    )


def test_worked_weight_metrics():
    first = WeightTotals.of(np.array([-1.0, -2]), np.array([0.0, 1]), sequences=1)
    second = WeightTotals.of(np.array([-3.0, -6]), np.array([1.0, 4]), sequences=1)
    assert (first + second).metrics() == {
        "nll": 3,
        "coverage/kept_fraction": 0.75,
        "coverage/weight_mean": 1.5,
        "coverage/weight_max": 4,
        "coverage/effective_fraction": 0.5,
    }
