"""Folding token sequences into one prefix tree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order, so node i attends to node j exactly when j <= i < ends[j]."""

    tokens: NDArray  # [N]
    depths: NDArray  # [N] each node's position in its sequences
    ends: NDArray  # [N] one past each node's last descendant
    paths: list[NDArray]  # for each sequence, the node of each of its tokens
    branches: list[int]  # where each unbroken chain of new nodes begins

    def ancestors(self, node: int) -> NDArray:
        return np.flatnonzero(self.ends[:node] > node)


def build_tree(sequences: Sequence[NDArray]) -> Tree:
    """In sorted order, each sequence shares the most with the one before it, and adds one chain of nodes."""
    empty = np.zeros(0, dtype=np.int64)
    paths, tokens, depths, branches = [empty] * len(sequences), [empty], [empty], []
    previous, previous_path, size = empty, empty, 0
    for at in sorted(range(len(sequences)), key=lambda at: sequences[at].tolist()):
        sequence = sequences[at]
        common = min(len(sequence), len(previous))
        differing = np.flatnonzero(sequence[:common] != previous[:common])
        shared = int(differing[0]) if len(differing) else common
        added = len(sequence) - shared
        paths[at] = np.concatenate([previous_path[:shared], np.arange(size, size + added)])
        if added:
            branches.append(size)
            tokens.append(sequence[shared:])
            depths.append(np.arange(shared, len(sequence)))
        previous, previous_path, size = sequence, paths[at], size + added
    ends = np.zeros(size, dtype=np.int64)
    for path in filter(len, paths):
        ends[path] = np.maximum(ends[path], path[-1] + 1)
    return Tree(np.concatenate(tokens), np.concatenate(depths), ends, paths, branches)
