"""The SFT objectives, on worked values and against the plain versions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oracle
from trl_coverage.objectives.sft import OBJECTIVES, ObjectiveSettings, c_div, lambda_pr, tailr
from trl_coverage.objectives.tokens import Tokens
from trl_coverage.training.common.arguments import settings_in


def one_sequence(*q):
    return Tokens.from_batch(torch.tensor([q]).log(), torch.ones(1, len(q), dtype=torch.bool))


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
