"""A swapped attribute always gets its own value back."""

from trl_coverage.compat.swapping import swapped


def test_overlapping_swaps_end_in_any_order():
    class Settings:
        inherited = "class"

    target = Settings()
    target.own = "own"
    first, second = swapped(target, own=1, inherited=1), swapped(target, own=2, inherited=2)
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert vars(target) == {"own": 2, "inherited": 2}
    second.__exit__(None, None, None)
    assert vars(target) == {"own": "own"}
