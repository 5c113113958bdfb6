"""Which sequences Trunc and TruncR keep."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trl_coverage.objectives.truncation import ScoreWindow, keep_highest, keep_lowest


def window(*scores):
    return torch.tensor(scores, dtype=torch.float64)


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
