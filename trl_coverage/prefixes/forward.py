"""The model's logits-free forward pass, run on a prefix tree."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _trl
from .._trl import attention_of
from .attention import TreeMask, dense_mask
from .folding import CannotFold, Folded, fold
from .support import attention_window

_READ = {"input_ids", "labels", "attention_mask", "position_ids", "fused_lm_head", "use_cache", "return_dict"}
# These only restate the sequence boundaries that `position_ids` gives.
_PACKING = {"cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx"}


class TreeForward:
    """Replaces a model's `forward`. Calls for the logits-free head go through a prefix tree; all others are untouched.

    It is an object and not a closure, so that a deep copy of the model runs its own weights.
    """

    def __init__(self, model: Any, tell: Callable[[str], None]) -> None:
        functools.update_wrapper(self, model.forward, updated=())  # `generate` checks its arguments by the signature
        self.model, self.stock, self.tell = model, model.forward, tell

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("fused_lm_head") or args:
            return self.stock(*args, **kwargs)
        try:
            folded = _fold(self.model.config, kwargs)
        except CannotFold as reason:
            self.tell(f"Prefix sharing is skipped for a batch when {reason}.")
            return self.stock(**kwargs)
        return _run(self.model, self.stock, folded, kwargs["input_ids"].device)


def install(model: Any, tell: Callable[[str], None]) -> None:
    model.forward = TreeForward(model, tell)


def _fold(config: Any, call: dict[str, Any]) -> Folded:
    if call.get("output_router_logits") or getattr(config, "output_router_logits", False):
        raise CannotFold("the experts' auxiliary loss counts every token (`router_aux_loss_coef: 0` turns it off)")
    if others := [name for name, value in call.items() if name not in _READ | _PACKING and value is not None]:
        raise CannotFold(f"it has other inputs ({', '.join(others)})")
    folded = fold(call["input_ids"], call["labels"], call.get("attention_mask"), call.get("position_ids"))
    if (window := attention_window(config)) and folded.tree.depths.max() >= window:
        raise CannotFold(f"a sequence is longer than the attention window of {window}")
    rows, width = call["input_ids"].shape
    if attention_of(config) == "eager" and len(folded.tree.tokens) ** 2 > rows * width**2:
        raise CannotFold("eager attention over the whole tree would cost more than padding (`sdpa` does not)")
    return folded


def _run(model: Any, stock: Callable[..., Any], folded: Folded, device: torch.device) -> Any:
    tree = folded.tree
    tokens, depths, nodes, labels = (
        torch.from_numpy(each).to(device) for each in (tree.tokens, tree.depths, folded.head_nodes, folded.head_labels)
    )
    # For a single query, transformers reshapes the mask itself.
    dense = attention_of(model.config) == "eager" or len(tokens) == 1
    mask = dense_mask(tree, model.dtype, device) if dense else TreeMask.of(tree, device)

    def keep_supervised(_: Any, __: Any, output: Any) -> Any:
        states = output.last_hidden_state
        output.last_hidden_state = states.index_select(1, nodes.to(states.device))
        return output

    with model.base_model.register_forward_hook(keep_supervised), _trl.head_tiles_for(device, len(nodes)):
        output = stock(
            input_ids=tokens[None],
            position_ids=depths[None],
            attention_mask=mask,
            shift_labels=labels[None],
            fused_lm_head=True,
        )
    return _trl.with_per_token_values(output, folded.unfold)
