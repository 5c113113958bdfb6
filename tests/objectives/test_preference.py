"""The calibrated losses, on worked values."""

import pytest
import torch

from trl_coverage.objectives.preference import calibrated_loss, centered, fixed_rewards


@pytest.mark.parametrize(
    ("loss_type", "weight", "expected"),
    [("cal_dpo", 1, 36.451413), ("cal_dpo", 0.5, 18.326413), ("cal_ipo", 1, 48.5), ("cal_slic", 1, 37.1)],
)
def test_worked_preference_losses(loss_type, weight, expected):
    loss = calibrated_loss(loss_type, torch.tensor([[1, -0.5]]), fixed_rewards(1, "cpu"), 0.1, weight)
    assert loss.item() == pytest.approx(expected)


def test_a_centered_gap_of_one_gives_the_papers_targets():
    assert centered(torch.tensor([[8.0, 7.0]])).tolist() == [[0.5, -0.5]]
