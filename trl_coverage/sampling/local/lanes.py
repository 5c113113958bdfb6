"""One layer's keys and values, which attention reads where they lie.

Each prompt has a lane, and so has each answer. The rows of a prompt meet its lane in one matrix product, so a long
prompt is read once a step, however many samples it has.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .room import Room


def stored_dtype(computed: torch.dtype, device: torch.device) -> torch.dtype:
    """Scores need 32 bits, and only CUDA's matrix product gives those from 16."""
    return computed if device.type == "cuda" else torch.promote_types(computed, torch.float32)


@dataclass(frozen=True)
class Seating:
    """One step of N rows, which lie in the first N answer lanes, over the first P prompt lanes."""

    longest_prompt: int  # L
    lanes: Tensor  # [N] 0 to N - 1
    columns: Tensor  # [N] where in its lane each row writes
    places: Tensor  # [N] each row's prompt lane
    seats: Tensor  # [N] its number among that prompt's rows
    seated: Tensor  # [P, R] the row in each seat; any row where there is none
    bias: Tensor  # [N, 1, 1, L + T] minus infinity beyond a row's prompt, and beyond its answer
    moved_from: Tensor  # answers that fork or close a gap, and are copied first
    moved_to: Tensor

    @classmethod
    def of(cls, places: NDArray, prompt_lengths: NDArray, columns: NDArray, moves: NDArray) -> Self:
        lanes, order = np.arange(len(places)), np.argsort(places, kind="stable")
        seats = np.empty_like(lanes)
        seats[order] = lanes - np.searchsorted(places[order], places[order])
        seated = np.zeros((places.max() + 1, seats.max() + 1), dtype=np.int64)
        seated[places, seats] = lanes
        beyond = [np.arange(lengths.max()) >= lengths[:, None] for lengths in (prompt_lengths, columns + 1)]
        bias = np.where(np.hstack(beyond), np.float32(-np.inf), np.float32(0))[:, None, None]
        arrays = (lanes, columns, places, seats, seated, bias, moves[0], moves[1])
        return cls(int(prompt_lengths.max()), *map(torch.from_numpy, arrays))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.longest_prompt, *(getattr(self, each.name).to(device) for each in fields(self)[1:]))


class Lanes:
    """`prompts` and `answers` each hold keys and values of [lanes, heads, tokens, D]."""

    def __init__(self, room: Room, key: Tensor, value: Tensor, dtype: torch.dtype, kept_heads: int) -> None:
        self.dtype, heads = stored_dtype(dtype, key.device), key.size(1)
        # Given a mask, transformers repeats each head of grouped keys for all its queries.
        self.repeats = heads // kept_heads if heads % kept_heads == 0 else 1
        if not all(torch.equal(each, self._repeated(each[:, :: self.repeats])) for each in (key, value)):
            self.repeats = 1
        self.prompts, self.answers = (
            [
                _zeros((lanes, heads // self.repeats, tokens, each.size(3)), self.dtype, key.device)
                for each in (key, value)
            ]
            for lanes, tokens in ((room.prompts, room.prompt_tokens), (room.rows, room.new_tokens))
        )

    def after(self, place: int, length: int, key: Tensor, value: Tensor) -> list[Tensor]:
        """These, behind the first `length` tokens of a prompt."""
        return [
            torch.cat([self._repeated(stored[place, None, :, :length]).to(new.dtype), new], dim=2)
            for stored, new in zip(self.prompts, (key, value), strict=True)
        ]

    def write_prompts(self, places: Tensor, columns: Tensor, nodes: Tensor, key: Tensor, value: Tensor) -> None:
        places, columns, nodes = (each.to(key.device) for each in (places, columns, nodes))
        for stored, new in zip(self.prompts, (key, value), strict=True):
            stored[places, :, columns] = self._by_token(new).index_select(0, nodes)

    def step(self, seating: Seating, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Writes each row's new key and value, and attends. All are [1, heads, N, D]."""
        s, longest = seating, seating.longest_prompt
        rows, answer = len(s.lanes), s.bias.size(3) - longest
        for stored, new in zip(self.answers, (key, value), strict=True):
            if len(s.moved_to):
                stored[s.moved_to, :, :answer] = stored[s.moved_from, :, :answer]
            stored[s.lanes, :, s.columns] = self._by_token(new)
        own_keys, own_values = (each[:rows, :, :answer] for each in self.answers)
        prompt_keys, prompt_values = (each[: len(s.seated), :, :longest] for each in self.prompts)

        def with_prompts(of_rows: Tensor, of_prompts: Tensor) -> Tensor:
            by_prompt = of_rows[s.seated].transpose(1, 2)  # [P, heads, R, queries of a head, any]
            return _product(by_prompt.flatten(2, 3), of_prompts).unflatten(2, by_prompt.shape[2:4])[
                s.places, :, s.seats
            ]

        queries = query[0].transpose(0, 1).unflatten(1, (own_keys.size(1), -1)).to(self.dtype)
        with torch.autocast(query.device.type, enabled=False):
            scores = torch.cat([with_prompts(queries, prompt_keys.mT), _product(queries, own_keys.mT)], dim=3)
            weights = s.bias.add(scores, alpha=scale or query.size(3) ** -0.5).softmax(dim=3).to(self.dtype)
            attended = with_prompts(weights[..., :longest], prompt_values) + _product(
                weights[..., longest:], own_values
            )
        return attended.flatten(1, 2).transpose(0, 1)[None]

    def _repeated(self, states: Tensor) -> Tensor:
        return states.repeat_interleave(self.repeats, dim=1)

    def _by_token(self, states: Tensor) -> Tensor:
        return states[0, :: self.repeats].transpose(0, 1).to(self.dtype)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Of [lanes, heads, ...] matrices, in 32 bits at least. A slice of lanes flattens without a copy."""
    flat = left.flatten(0, 1), right.flatten(0, 1)
    product = torch.bmm(*flat, torch.float32) if left.dtype.itemsize < 4 else torch.bmm(*flat)
    return product.unflatten(0, left.shape[:2])


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type == "cpu":  # NumPy's take memory only once they are written to
        return torch.from_numpy(np.zeros(shape, dtype=f"f{dtype.itemsize}"))
    return torch.zeros(shape, dtype=dtype, device=device)
