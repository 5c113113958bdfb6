"""Token sequences for prefix trees."""

from hypothesis import strategies as st

# So few tokens that sequences often share starts, repeat, or contain one another.
SEQUENCES = st.lists(st.lists(st.integers(4, 6), min_size=1, max_size=9), min_size=1, max_size=7)
