"""Reading for models that run on a prefix tree: nothing is padded, and a beginning that prompts share runs once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from trl_coverage.compat.model_internals import attention_of
from trl_coverage.core.models import layer_configs
from trl_coverage.core.modes import compute_dtype
from trl_coverage.prefixes.attention import TreeAttention, TreeMask
from trl_coverage.prefixes.comparison import runs_on_trees
from trl_coverage.prefixes.tree import build_tree

from .batch_decoder import Step
from .lanes import Lanes, Seating
from .room import Room, tokens_per_pass
from .rows import Tokens

FEWEST_REUSED = 16  # tokens; fewer do not pay for giving up the causal kernel


def takes_tree_masks(model: PreTrainedModel, longest: int) -> bool:
    is_latent = getattr(model.config, "kv_lora_rank", None)  # its own cache is smaller than its keys
    return attention_of(model.config) == "sdpa" and not is_latent and runs_on_trees(model, longest)


class LaneReader:
    """The model runs without a cache of its own. Its mask does the attending, and keeps each layer's `Lanes`."""

    def __init__(self, model: PreTrainedModel, room: Room) -> None:
        self.model, self.room, self.device = model, room, model.device
        self.layers, self.configs = list[Lanes](), layer_configs(model.config)
        self.prompt_lengths = np.zeros(room.prompts, dtype=np.int64)
        self.latest_place, self.latest = 0, Tokens()  # the prompt that was read last
        self.lane_of = self.written = np.zeros(0, dtype=np.int64)  # for each step of the last call

    def read(self, prompts: Mapping[int, Tokens]) -> Tensor:
        most, logits = tokens_per_pass(self.device), []
        for some in self._passes(prompts, most):
            place, ids = next(iter(some.items()))
            for end in range(self._known([ids]) + most, len(ids), most):  # one prompt may need several
                self._read_tree({place: ids[:end]})
            logits.append(self._read_tree(some))
        return torch.cat(logits)

    def _passes(self, prompts: Mapping[int, Tokens], most: int) -> Iterator[dict[int, Tokens]]:
        some, nodes, previous = dict[int, Tokens](), 0, Tokens()
        for place, ids in prompts.items():
            nodes += len(ids) - _in_common(previous, ids)
            if some and nodes - self._known([next(iter(some.values())), ids]) > most:
                yield some
                some, nodes = {}, len(ids)
            some[place] = previous = ids
        yield some

    def _known(self, prompts: Sequence[Tokens]) -> int:
        """How many tokens they all share with the latest prompt, such as few-shot examples."""
        shared = _in_common(self.latest, *(ids[:-1] for ids in prompts))
        return shared if shared >= FEWEST_REUSED else 0

    def _read_tree(self, prompts: Mapping[int, Tokens]) -> Tensor:
        known, source = self._known([*prompts.values()]), self.latest_place
        tree = build_tree([np.array(ids[known:]) for ids in prompts.values()])
        attention = TreeAttention(tree, self.device, known)
        lengths = [len(ids) for ids in prompts.values()]
        nodes = np.concatenate([np.concatenate([np.arange(known), known + path]) for path in tree.paths])
        cells = np.repeat([*prompts], lengths), np.concatenate([np.arange(each) for each in lengths]), nodes
        places, columns, sources = (torch.from_numpy(each).to(self.device) for each in cells)

        def attend(lanes: Lanes, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
            if known:
                key, value = lanes.after(source, known, key, value)
            lanes.write_prompts(places, columns, sources, key, value)
            return attention(query, key, value, **options)

        logits = self._forward(tree.tokens, tree.depths + known, attend, np.array([path[-1] for path in tree.paths]))
        self.prompt_lengths[[*prompts]] = lengths
        self.latest_place, self.latest = [*prompts.items()][-1]
        return logits

    def step(self, steps: Sequence[Step]) -> Tensor:
        parents = [None if step.parent is None else int(self.lane_of[step.parent]) for step in steps]
        columns = np.array([0 if step.parent is None else self.written[step.parent] for step in steps])
        self.lane_of, self.written = lanes_after(parents), columns + 1
        moves = [(old, new) for old, new in zip(parents, self.lane_of, strict=True) if old not in (None, new)]
        by_lane = np.argsort(self.lane_of)
        places, tokens = np.array([(step.place, step.token) for step in steps])[by_lane].T.copy()
        lengths, columns = self.prompt_lengths[places], columns[by_lane]
        seating_on = cache(Seating.of(places, lengths, columns, np.array(moves, dtype=np.int64).reshape(-1, 2).T).to)

        def attend(lanes: Lanes, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
            return lanes.step(seating_on(query.device), query, key, value, options.get("scale"))

        return self._forward(tokens, lengths + columns, attend, self.lane_of)

    def _forward(self, tokens: NDArray, positions: NDArray, attend: Callable[..., Tensor], keep: NDArray) -> Tensor:
        # A lone token runs twice over: for a single query, transformers would reshape the mask.
        size, copies, calls = len(tokens), 2 if len(tokens) == 1 else 1, count()

        def in_layer(*states: Tensor, **options: Any) -> Tensor:
            query, key, value = states if copies == 1 else (each[:, :, :size] for each in states)
            if (layer := next(calls)) == len(self.layers):
                own = self.configs[layer % len(self.configs)]
                kept_heads = getattr(own, "num_key_value_heads", None) or key.size(1)
                self.layers.append(Lanes(self.room, key, value, compute_dtype(value), kept_heads))
            attended = attend(self.layers[layer], query, key, value, **options).to(compute_dtype(value))
            return attended.expand(-1, -1, size * copies, -1)

        ids, places = torch.from_numpy(np.tile([tokens, positions], copies)).to(self.device)[:, None]
        inputs = {"input_ids": ids, "position_ids": places, "attention_mask": TreeMask.of(in_layer, self.device)}
        return self.model(**inputs, use_cache=False, logits_to_keep=torch.from_numpy(keep)).logits[0]


def lanes_after(parents: Sequence[int | None]) -> NDArray:
    """N answers fill the first N lanes. As many as can stay in their parent's."""
    heirs = {lane: at for at, lane in enumerate(parents) if lane is not None and lane < len(parents)}
    staying = {at: lane for lane, at in heirs.items()}
    free = (lane for lane in range(len(parents)) if lane not in heirs)
    return np.array([staying[at] if at in staying else next(free) for at in range(len(parents))])


def _in_common(*prompts: Tokens) -> int:
    return len(commonprefix(prompts))  # noqa: RUF071, these are tokens
