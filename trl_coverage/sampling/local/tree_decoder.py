"""The pooled decoder for models that take a tree mask: no prompt is padded, and none is read once per row."""

from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicCache

from trl_coverage.compat.model_internals import attention_of
from trl_coverage.prefixes.attention import Tile, TreeMask
from trl_coverage.prefixes.support import attention_window, obstacle_to_sharing
from trl_coverage.prefixes.tree import build_tree

from .pool import PADDING
from .pooled_decoder import PooledDecoder, Started

MOST_ROWS_PER_TILE = 32
# A tile also scores the keys of its other rows. As one matrix product, about this many cost what one read alone does.
CHEAP_SCORES = 4
FEWEST_REUSED = 16  # tokens; fewer do not pay for giving up the causal kernel


def takes_tree_masks(model: PreTrainedModel) -> bool:
    """On the CPU only, which is where the gain is measured."""
    return model.device.type == "cpu" and attention_of(model.config) == "sdpa" and obstacle_to_sharing(model) is None


class TreeDecoder(PooledDecoder):
    def _prefill(self, prompts: Sequence[tuple[int, ...]]) -> Started:
        if not prompts or min(map(len, prompts)) < 2 or not self._within_window(max(map(len, prompts))):
            return super()._prefill(prompts)
        known = self._known_beginning(prompts)
        tree = build_tree([np.array(ids[len(known) :]) for ids in prompts])
        slots, last = self._free_slots(len(tree.tokens)), self._tensor([path[-1] for path in tree.paths])
        cache = self.pool.cache_for(torch.cat([known, slots])[None], slots) if len(known) else DynamicCache()
        mask, positions = TreeMask.of(tree, self.pool.device, len(known)), torch.from_numpy(tree.depths) + len(known)
        logits = self._flat_forward(torch.from_numpy(tree.tokens), positions, mask, cache, last)
        if not len(known):
            self.pool.take_in(cache, slots[None])
        started = zip(prompts, tree.paths, logits, strict=True)
        return {ids: (torch.cat([known, slots[path]]), after) for ids, path, after in started}

    def _known_beginning(self, prompts: Sequence[tuple[int, ...]]) -> Tensor:
        """The slots of what they all share with the latest prompt, such as few-shot examples."""
        for latest, (slots, _) in self._open_prompt.items():
            shared = len(commonprefix([latest, *(ids[:-2] for ids in prompts)]))  # noqa: RUF071, these are tokens
            if shared >= FEWEST_REUSED:
                return slots[:shared]
        return self._tensor([])

    def _step(self, tokens: Tensor) -> Tensor:
        table = self.histories.numpy()
        prompt_of = np.zeros(len(table), dtype=np.int64)
        prompt_of[self.history_of.numpy()] = [row.start.request.prompt_index for row in self.rows]
        prompt_starts = [0, *(np.flatnonzero(np.diff(prompt_of)) + 1), len(table)]
        starts = [at for start, end in pairwise(prompt_starts) for at in range(start, end, MOST_ROWS_PER_TILE)]
        if len(starts) * CHEAP_SCORES > len(table) or not self._within_window(table.shape[1]):
            return super()._step(tokens)
        tiles, slots = _tiles(table, starts)
        if sum(len(tile.queries) * len(tile.keys) for tile in tiles) > CHEAP_SCORES * table.size:
            return super()._step(tokens)
        cache = self.pool.cache_for(torch.from_numpy(slots)[None], self.histories[:, -1])
        positions = (self.histories != PADDING).sum(dim=1) - 1
        return self._flat_forward(tokens, positions, TreeMask.of_tiles(tiles, self.pool.device), cache, 0)

    def _within_window(self, length: int) -> bool:
        return length <= (attention_window(self.model.config) or length)

    def _flat_forward(
        self, tokens: Tensor, positions: Tensor, mask: TreeMask, cache: Cache, keep: Tensor | int
    ) -> Tensor:
        inputs = {"input_ids": tokens[None], "position_ids": positions[None], "attention_mask": mask}
        return self.model(**inputs, cache=cache, use_cache=True, logits_to_keep=keep).logits[0]


def _tiles(table: NDArray, starts: list[int]) -> tuple[list[Tile], NDArray]:
    """For each run of rows, a tile over the slots that any of them sees; and those slots, tile after tile."""
    tiles, slots, offset = [], [], 0
    for start, end in pairwise([*starts, len(table)]):
        seen, place = np.unique(table[start:end], return_inverse=True)
        visible = np.zeros((end - start, len(seen)), dtype=bool)
        np.put_along_axis(visible, place.reshape(end - start, -1), True, axis=1)
        tiles.append(Tile(np.arange(start, end), offset + np.arange(len(seen)), visible & (seen != PADDING)))
        slots.append(seen)
        offset += len(seen)
    return tiles, np.concatenate(slots)
