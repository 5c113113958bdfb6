"""A cache that stores each token's keys and values once, however many rows continue from it."""

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

PADDING = 0  # a slot that stays zero


class _PooledLayer(DynamicLayer):
    """Keeps [heads, slots, D], and shows attention each row's history as the pool's table lists it."""

    def __init__(self, pool: "Pool", keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.pool, self.is_initialized = pool, True
        self.stored = [each.new_zeros(each.size(1), 1, each.size(3)) for each in (keys, values)]

    def write(self, slots: Tensor, keys: Tensor, values: Tensor) -> None:
        """From [heads, len(slots), D]."""
        for at, new in enumerate((keys, values)):
            old = self.stored[at]
            if self.pool.capacity > old.size(1):
                self.stored[at] = old.new_empty(old.size(0), self.pool.capacity, old.size(2))
                self.stored[at][:, : old.size(1)] = old
            self.stored[at].index_copy_(1, slots.to(new.device), new)

    def update(self, key_states: Tensor, value_states: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        table = self.pool.table.to(key_states.device)
        self.write(self.pool.new_slots, *(each.transpose(0, 1).flatten(1, 2) for each in (key_states, value_states)))
        keys, values = (
            each.index_select(1, table.flatten()).unflatten(1, table.shape).transpose(0, 1) for each in self.stored
        )
        return keys, values

    def get_seq_length(self) -> int:
        return self.pool.table.size(1) - 1


class Pool:
    """A history is a list of slots. A table [rows, L] holds several, padded on the left."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.capacity = device, 1
        self.table = torch.zeros(0, 1, dtype=torch.long, device=device)
        self.new_slots = self.table[:, -1]
        self._layers: list[_PooledLayer] = []

    def free_slots(self, count: int, *in_use: Tensor) -> Tensor:
        """Slots that none of the tables `in_use` refers to. The pool grows only when there are too few."""
        taken = torch.zeros(self.capacity, dtype=torch.bool, device=self.device)
        taken[PADDING] = True
        for table in in_use:
            taken[table] = True
        free = (~taken).nonzero()[:count, 0]
        if (lacking := count - len(free)) > 0:
            free = torch.cat([free, torch.arange(self.capacity, self.capacity + lacking, device=self.device)])
            self.capacity += max(lacking, self.capacity)  # growing in small steps fragments the heap
        return free

    def take_in(self, cache: Cache, table: Tensor) -> None:
        """Move what a plain cache holds into the slots of `table`."""
        filled = [layer for layer in cache.layers if layer.is_initialized]
        self._layers = self._layers or [_PooledLayer(self, layer.keys, layer.values) for layer in filled]
        present = table != PADDING
        for ours, theirs in zip(self._layers, filled, strict=True):
            states = (each.transpose(0, 1)[:, present.to(each.device)] for each in (theirs.keys, theirs.values))
            ours.write(table[present], *states)
            theirs.reset()

    def cache_for(self, table: Tensor, new_slots: Tensor) -> Cache:
        """For one step, which writes its tokens to `new_slots` and then attends to `table`."""
        self.table, self.new_slots = table, new_slots
        return Cache(layers=list(self._layers))
