"""How attention over a prefix tree gets into a model.

The model is given a `TreeMask` as its attention mask. When that reaches `scaled_dot_product_attention`, the mask does
the attending. Nothing in the model is replaced, and the mask travels with the layer's arguments, so activation
checkpointing replays it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import PreTrainedModel

from trl_coverage.compat.model_internals import attention_of
from trl_coverage.compat.types import Call
from trl_coverage.core.modes import compute_dtype

from .chains import ChainAttention, suits_flash
from .tiles import TiledAttention, after_prefix, dense_mask, tiles_of
from .tree import Tree

# Nodes in one tile. A GPU does a tree of this size in one masked call sooner than it is told how to do less.
MOST_MERGED_ON_CPU, MOST_MERGED_ON_GPU = 64, 2048

Attend = Callable[..., Tensor]  # as `scaled_dot_product_attention`, less its mask, on [1, heads, N, D]


@dataclass
class TreeAttention:
    tree: Tree
    device: torch.device
    cached: int = 0  # tokens that the tree continues, whose keys come first

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        dtype = compute_dtype(value)
        if self.device.type == "cpu":  # its 16-bit kernel is compiled for each new shape, and ours seldom repeat
            wide = (each.to(torch.promote_types(dtype, torch.float32)) for each in (query, key, value))
            with torch.autocast("cpu", enabled=False):
                return self.by_tiles(*wide, **options).to(dtype)
        query, key, value = (each.to(dtype) for each in (query, key, value))
        is_small = self.cached + len(self.tree.tokens) <= MOST_MERGED_ON_GPU
        if not (is_small or options.get("dropout_p")) and suits_flash(query, key, value):
            return self._by_chains(query, key, value, options.get("scale"))
        return self.by_tiles(query, key, value, **options)

    @cached_property
    def _by_chains(self) -> ChainAttention:
        return ChainAttention(self.tree, self.cached, self.device)

    @cached_property
    def by_tiles(self) -> TiledAttention:
        tree, cached = self.tree, self.cached
        tiles = tiles_of(tree, MOST_MERGED_ON_CPU if self.device.type == "cpu" else MOST_MERGED_ON_GPU)
        return TiledAttention([after_prefix(tree, tile, cached) for tile in tiles] if cached else tiles, self.device)


class TreeMask(Tensor):
    """An empty four-dimensional tensor, so that any use but the intended one fails rather than computes."""

    attend: Attend

    @staticmethod
    def of(attend: Attend, device: torch.device) -> "TreeMask":
        mask = torch.empty(1, 1, 0, 0, dtype=torch.bool, device=device).as_subclass(TreeMask)
        mask.attend = attend
        return mask

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., object], types: object, args: tuple[object, ...] = (), kwargs: Call | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func is scaled_dot_product_attention:
            options = {name: value for name, value in kwargs.items() if name not in ("attn_mask", "is_causal")}
            return kwargs["attn_mask"].attend(*args, **options)
        if func in (Tensor.to, Tensor.detach, Tensor.contiguous) and isinstance(args[0], TreeMask):
            return args[0]
        return Tensor.__torch_function__(func, (), args, kwargs)  # as on a plain tensor


def tree_inputs(model: PreTrainedModel, tree: Tree, device: torch.device) -> Call:
    """The arguments that run a tree as one row."""
    # For a single query, transformers reshapes the mask itself.
    dense = attention_of(model.config) == "eager" or len(tree.tokens) == 1
    mask = dense_mask(tree, model.dtype, device) if dense else TreeMask.of(TreeAttention(tree, device), device)
    tokens, positions = (torch.from_numpy(row).to(device)[None] for row in (tree.tokens, tree.depths))
    return {"input_ids": tokens, "position_ids": positions, "attention_mask": mask}
