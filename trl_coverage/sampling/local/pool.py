"""A cache that stores each token's keys and values once, however many rows continue from it."""

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

PADDING = 0  # a slot that stays zero


class _PooledLayer(DynamicLayer):
    """Keeps [slots, heads, D], and shows attention each row's history as the pool's table lists it."""

    def __init__(self, pool: "Pool", keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.pool, self.is_initialized = pool, True
        self.stored = [each.new_empty(pool.capacity, each.size(1), each.size(3)) for each in (keys, values)]
        for each in self.stored:
            each[PADDING] = 0

    def write(self, slots: Tensor, keys: Tensor, values: Tensor) -> None:
        """From [len(slots), heads, D]."""
        for stored, new in zip(self.stored, (keys, values), strict=True):
            stored.index_copy_(0, slots.to(new.device), new)

    def update(self, key_states: Tensor, value_states: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        table = self.pool.table.to(key_states.device)
        self.write(table[:, -1], key_states[:, :, 0], value_states[:, :, 0])
        keys, values = (
            each.index_select(0, table.flatten()).unflatten(0, table.shape).transpose(1, 2) for each in self.stored
        )
        return keys, values

    def get_seq_length(self) -> int:
        return self.pool.table.size(1) - 1


class Pool:
    """A history is a list of slots. A table [rows, L] holds several, padded on the left."""

    def __init__(self, tokens: int) -> None:
        self.capacity, self.table = 1 + tokens, torch.zeros(0, 1, dtype=torch.long)
        self._layers: list[_PooledLayer] = []

    def free_slots(self, count: int, *in_use: Tensor) -> Tensor:
        """Slots that none of the tables `in_use` refers to."""
        taken = torch.zeros(self.capacity, dtype=torch.bool)
        taken[PADDING] = True
        for table in in_use:
            taken[table] = True
        return (~taken).nonzero()[:count, 0]

    def take_in(self, cache: Cache, table: Tensor) -> None:
        """Move what a plain cache holds into the slots of `table`."""
        filled = [layer for layer in cache.layers if layer.is_initialized]
        self._layers = self._layers or [_PooledLayer(self, layer.keys, layer.values) for layer in filled]
        present = table != PADDING
        for ours, theirs in zip(self._layers, filled, strict=True):
            states = (each.transpose(1, 2)[present.to(each.device)] for each in (theirs.keys, theirs.values))
            ours.write(table[present], *states)
            theirs.reset()

    def cache_for(self, table: Tensor) -> Cache:
        """For one step, which writes its tokens to the last column of `table`, and then attends to all of it."""
        self.table = table
        return Cache(layers=list(self._layers))
