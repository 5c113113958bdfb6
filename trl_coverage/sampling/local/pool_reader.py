"""Reading for any model with a plain cache. Each layer gets a padded copy of the rows' histories, one at a time."""

import inspect
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from trl_coverage.compat.model_internals import uses_default_cache
from trl_coverage.core.models import has_length_dependent_positions, underlying

from .batch_decoder import Step
from .pool import PADDING, Pool
from .room import Room, tokens_per_pass
from .rows import Tokens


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


class PoolReader:
    def __init__(self, model: PreTrainedModel, room: Room) -> None:
        self.model, self.room, self.pool = model, room, Pool(room.tokens)
        self.prompts: dict[int, Tensor] = {}  # slots, by place
        self.answers: list[Tensor] = []  # slots, for each step of the last call

    def read(self, prompts: Mapping[int, Tokens]) -> Tensor:
        lengths = [len(ids) for ids in prompts.values()]
        others = (slots for place, slots in self.prompts.items() if place not in prompts)
        free = self.pool.free_slots(sum(lengths), *others, *self.answers)
        self.prompts.update(zip(prompts, free.split(lengths), strict=True))
        places, at_once, logits = [*prompts], max(tokens_per_pass(self.model.device) // max(lengths), 1), []
        for some in (places[start : start + at_once] for start in range(0, len(places), at_once)):
            table = _table([self.prompts[place] for place in some]).to(self.model.device)
            cache = DynamicCache()  # without a config, layers with a window keep every token too; the mask applies it
            logits.append(self._forward(_table([torch.tensor(prompts[place]) for place in some]), table, cache))
            self.pool.take_in(cache, table)
        return torch.cat(logits)

    def step(self, steps: Sequence[Step]) -> Tensor:
        nothing = torch.zeros(0, dtype=torch.long)
        before = [nothing if step.parent is None else self.answers[step.parent] for step in steps]
        free = self.pool.free_slots(len(steps), torch.cat([*self.prompts.values(), *before]))
        self.answers = [torch.cat(each) for each in zip(before, free[:, None], strict=True)]
        histories = [torch.cat([self.prompts[step.place], own]) for step, own in zip(steps, self.answers, strict=True)]
        table = _table(histories).to(self.model.device)
        return self._forward(torch.tensor([[step.token] for step in steps]), table, self.pool.cache_for(table))

    def _forward(self, tokens: Tensor, table: Tensor, cache: Cache) -> Tensor:
        mask = (table != PADDING).long()
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.size(1) :]
        inputs = {"input_ids": tokens.to(table.device), "attention_mask": mask, "position_ids": positions}
        return self.model(**inputs, cache=cache, use_cache=True, logits_to_keep=1).logits[:, -1]


def _table(rows: list[Tensor]) -> Tensor:
    return pad_sequence(rows, batch_first=True, padding_value=PADDING, padding_side="left")
