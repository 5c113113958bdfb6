"""A prefix tree, against the set of all prefixes."""

import numpy as np
from hypothesis import given

from tests.support.trees import SEQUENCES
from trl_coverage.prefixes.tree import build_tree


@given(SEQUENCES)
def test_the_tree_has_each_distinct_prefix_once(sequences):
    tree = build_tree([np.array(each) for each in sequences])
    prefix_of = {
        node: tuple(s[: at + 1]) for s, path in zip(sequences, tree.paths, strict=True) for at, node in enumerate(path)
    }
    assert sorted(prefix_of.values()) == sorted({tuple(s[:end]) for s in sequences for end in range(1, len(s) + 1)})
    for node, prefix in prefix_of.items():
        assert (tree.tokens[node], tree.depths[node]) == (prefix[-1], len(prefix) - 1)
        for other, longer in prefix_of.items():
            assert (node <= other < tree.ends[node]) == (longer[: len(prefix)] == prefix)
