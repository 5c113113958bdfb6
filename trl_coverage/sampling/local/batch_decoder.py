"""The fast way to sample: each prompt runs once, rows with the same history run as one, and ended rows make room."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .room import Room
from .rows import Row, TokenPicker, Tokens


class Step(NamedTuple):
    """One more token after a history."""

    place: int  # of its prompt
    parent: int | None  # which step of the last call it continues; None after the bare prompt
    token: int


class Reader(Protocol):
    """Runs the model, and keeps the keys and values of what it has read."""

    def read(self, prompts: Mapping[int, Tokens]) -> Tensor:
        """[prompts, V] the logits after each. They replace the prompts that had these places."""

    def step(self, steps: Sequence[Step]) -> Tensor:
        """[steps, V] the logits after each. Histories that none continues are forgotten."""


class BatchDecoder:
    def __init__(self, reader: Reader, picker: TokenPicker, room: Room) -> None:
        self.reader, self.picker, self.room = reader, picker, room
        self.places: dict[Tokens, int] = {}
        self.first_logits: dict[int, Tensor] = {}  # by place, of the prompts whose rows were admitted last

    def run(self, waiting: Iterator[Row]) -> Iterator[list[Row]]:
        """The rows, as they end."""
        queue = deque[Row]()
        rows: list[Row] = []
        steps: list[Step] = []  # one for each row
        while True:
            queue.extend(islice(waiting, self.room.rows - len(queue)))
            new = self._admit(queue, rows)
            if not rows and not new:
                return
            distinct = {step: at for at, step in enumerate(dict.fromkeys(steps))}
            places = [self.places[row.start.prompt_ids] for row in new]
            begun = {place: len(distinct) + at for at, place in enumerate(dict.fromkeys(places))}
            logits = [self.reader.step([*distinct])] if distinct else []
            logits += [self.first_logits[place][None] for place in begun]
            parents = [distinct[step] for step in steps]
            rows += new
            self.picker.advance(
                rows, torch.cat(logits) if begun else logits[0], parents + [begun[place] for place in places]
            )
            if ended := [row for row in rows if row.finish_reason]:
                yield ended
            going_on = [
                each for each in zip(rows, parents + [None] * len(new), strict=True) if not each[0].finish_reason
            ]
            rows = [row for row, _ in going_on]
            steps = [Step(self.places[row.start.prompt_ids], parent, row.tokens[-1]) for row, parent in going_on]

    def _admit(self, queue: deque[Row], rows: Sequence[Row]) -> list[Row]:
        """Takes as many rows from the queue as there is room for, and reads their prompts."""
        space = self.room.rows - len(rows)
        if not queue or 4 * space < self.room.rows:  # a pass over prompts is worth several rows
            return []
        in_use = {row.start.prompt_ids for row in (*rows, queue[0])}
        self.places = {ids: place for ids, place in self.places.items() if ids in in_use}
        open_place = self.places.get(queue[0].start.prompt_ids)
        free = sorted(set(range(self.room.prompts)) - set(self.places.values()), reverse=True)
        new, unread = list[Row](), dict[int, Tokens]()
        while queue and len(new) < space:
            if (ids := queue[0].start.prompt_ids) not in self.places:
                if not free:
                    break
                self.places[ids] = free.pop()
                unread[self.places[ids]] = ids
            new.append(queue.popleft())
        self.first_logits = {at: each for at, each in self.first_logits.items() if at == open_place}
        if unread:
            self.first_logits.update(zip(unread, self.reader.read(unread), strict=True))
        return new
