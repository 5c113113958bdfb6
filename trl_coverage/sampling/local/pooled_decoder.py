"""The fast way to sample: each prompt runs once, rows with the same history run as one, and ended rows make room."""

import inspect
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from trl_coverage.compat.model_internals import uses_default_cache
from trl_coverage.core.models import has_length_dependent_positions, underlying

from .pool import PADDING, Pool
from .rows import Row, TokenPicker

Started = dict[tuple[int, ...], tuple[Tensor, Tensor]]  # by prompt: its slots, and the logits after it


def has_plain_cache(model: PreTrainedModel) -> bool:
    """Whether the model keeps only keys and values, and takes positions as given."""
    base, adapter = underlying(model), getattr(model, "active_peft_config", None)
    config = base.config
    return (
        {"position_ids", "cache", "logits_to_keep"} <= set(inspect.signature(type(base).forward).parameters)
        and config.get_text_config() is config
        and uses_default_cache(base)
        and {type(layer) for layer in DynamicCache(config=config).layers} <= {DynamicLayer, DynamicSlidingWindowLayer}
        and not has_length_dependent_positions(config)
        and not getattr(adapter, "is_prompt_learning", False)
        and not getattr(adapter, "alora_invocation_tokens", None)
    )


class PooledDecoder:
    def __init__(self, model: PreTrainedModel, picker: TokenPicker, batch_size: int) -> None:
        self.model, self.picker, self.batch_size, self.pool = model, picker, batch_size, Pool(model.device)
        self.rows: list[Row] = []
        self.history_of = self._tensor([])  # [rows]
        self.histories = self._tensor([]).view(0, 0)  # a table of the distinct ones
        self.logits: Tensor | None = None  # [histories, V]
        # The latest prompt, whose rows may go on into the next refill.
        self._open_prompt: Started = {}

    def run(self, waiting: Iterator[Row]) -> Iterator[list[Row]]:
        """The rows, as they end."""
        while True:
            room = self.batch_size - len(self.rows)
            if 4 * room >= self.batch_size and (new := list(islice(waiting, room))):  # a prefill is worth several rows
                self._admit(new)
            if not self.rows:
                return
            assert self.logits is not None
            tokens = self.picker.advance(self.rows, self.logits, self.history_of).to(self.pool.device)
            if ended := [row for row in self.rows if row.finish_reason]:
                yield ended
            self._extend(tokens)

    def _admit(self, rows: Sequence[Row]) -> None:
        of_rows = [row.start.prompt_ids for row in rows]
        prompts = list(dict.fromkeys(of_rows))
        started = self._open_prompt | self._prefill([ids for ids in prompts if ids not in self._open_prompt])
        self._open_prompt = {of_rows[-1]: started[of_rows[-1]]}
        place = {ids: len(self.histories) + at for at, ids in enumerate(prompts)}
        self.rows += rows
        self.history_of = torch.cat([self.history_of, self._tensor([place[ids] for ids in of_rows])])
        self.histories = _stacked([self.histories, *(started[ids][0][None] for ids in prompts)])
        logits = torch.stack([started[ids][1] for ids in prompts])
        self.logits = logits if self.logits is None else torch.cat([self.logits, logits])

    def _prefill(self, prompts: Sequence[tuple[int, ...]]) -> Started:
        if not prompts:
            return {}
        slots = self._free_slots(sum(map(len, prompts))).split([len(ids) for ids in prompts])
        table = _stacked([each[None] for each in slots])
        cache = DynamicCache()  # without a config, layers with a window keep every token too; the mask applies it
        logits = self._forward(_stacked([self._tensor(ids)[None] for ids in prompts]), table, cache)
        self.pool.take_in(cache, table)
        return dict(zip(prompts, zip(slots, logits, strict=True), strict=True))

    def _extend(self, tokens: Tensor) -> None:
        going_on = self._tensor([at for at, row in enumerate(self.rows) if not row.finish_reason])
        self.rows = [row for row in self.rows if not row.finish_reason]
        assert self.logits is not None
        vocabulary, self.logits = self.logits.size(1), None
        steps, self.history_of = (self.history_of * vocabulary + tokens)[going_on].unique(return_inverse=True)
        parents = self.histories[steps // vocabulary]
        self.histories = parents[:, (parents != PADDING).any(dim=0)]
        if self.rows:
            self.histories = torch.cat([self.histories, self._free_slots(len(steps))[:, None]], dim=1)
            self.logits = self._step(steps % vocabulary)

    def _step(self, tokens: Tensor) -> Tensor:
        """[histories, V] the logits after each history's newest token."""
        cache = self.pool.cache_for(self.histories, self.histories[:, -1])
        return self._forward(tokens[:, None], self.histories, cache)

    def _forward(self, tokens: Tensor, table: Tensor, cache: Cache) -> Tensor:
        mask = (table != PADDING).long()
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.size(1) :]
        inputs = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        return self.model(**inputs, cache=cache, use_cache=True, logits_to_keep=1).logits[:, -1].to(self.pool.device)

    def _free_slots(self, count: int) -> Tensor:
        return self.pool.free_slots(count, self.histories, *(slots for slots, _ in self._open_prompt.values()))

    def _tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.pool.device)


def _stacked(tables: Sequence[Tensor]) -> Tensor:
    """One table from several, padded on the left."""
    width = max(table.size(1) for table in tables)
    return torch.cat([torch.nn.functional.pad(table, (width - table.size(1), 0), value=PADDING) for table in tables])
