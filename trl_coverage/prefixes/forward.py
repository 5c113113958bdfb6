"""The model's logits-free forward pass, run on a prefix tree."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.nn import Module
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from trl_coverage.compat.fused_head import head_tiles_for, with_per_token_values
from trl_coverage.compat.model_internals import attention_of
from trl_coverage.compat.types import Call
from trl_coverage.core.models import underlying

from .attention import tree_inputs
from .folding import CannotFold, Folded, fold
from .support import attention_window, most_nodes

LEAST_SAVING = 0.1
_READ = {"input_ids", "labels", "attention_mask", "position_ids", "fused_lm_head", "use_cache", "return_dict"}
# These only restate the sequence boundaries that `position_ids` gives.
_PACKING = {"cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx"}


@contextmanager
def on_prefix_trees(model: Module, tell: Callable[[str], None]) -> Iterator[None]:
    """Within this block, calls for the logits-free head go through a prefix tree. All others are untouched."""
    base, during_call = underlying(model), ExitStack()
    folded: Folded | None = None

    def fold_inputs(_: Module, args: tuple[object, ...], call: Call) -> tuple[tuple[()], Call] | None:
        nonlocal folded
        folded = None
        if args or not call.get("fused_lm_head"):
            return None
        try:
            folded = _fold(base.config, call)
        except CannotFold as reason:
            tell(f"Prefix sharing is skipped for a batch when {reason}.")
            return None
        device = call["input_ids"].device
        during_call.enter_context(head_tiles_for(device, len(folded.head_nodes)))
        return (), _tree_call(base, folded, device)

    def keep_supervised(_: Module, __: object, output: ModelOutput) -> None:
        if folded:
            states = output.last_hidden_state
            output.last_hidden_state = states.index_select(1, torch.from_numpy(folded.head_nodes).to(states.device))

    def unfold_outputs(_: Module, __: object, output: ModelOutput | None) -> ModelOutput | None:
        nonlocal folded
        done, folded = folded, None
        during_call.close()
        return with_per_token_values(output, done.unfold) if done and output else None

    with (
        during_call,
        model.register_forward_pre_hook(fold_inputs, with_kwargs=True),
        base.base_model.register_forward_hook(keep_supervised),
        model.register_forward_hook(unfold_outputs, always_call=True),
    ):
        yield


def _fold(config: PreTrainedConfig, call: Call) -> Folded:
    if call.get("output_router_logits") or getattr(config, "output_router_logits", False):
        raise CannotFold("the experts' auxiliary loss counts every token (`router_aux_loss_coef: 0` turns it off)")
    if others := [name for name, value in call.items() if name not in _READ | _PACKING and value is not None]:
        raise CannotFold(f"it has other inputs ({', '.join(others)})")
    if call.get("position_ids") is None and any(call.get(name) is not None for name in _PACKING):
        raise CannotFold("it is packed and gives no positions")
    folded = fold(call["input_ids"], call["labels"], call.get("attention_mask"), call.get("position_ids"))
    if (window := attention_window(config)) and folded.tree.depths.max() >= window:
        raise CannotFold(f"a sequence is longer than the attention window of {window}")
    nodes, (rows, width) = len(folded.tree.tokens), call["input_ids"].shape
    if nodes > most_nodes(config):
        raise CannotFold(f"its tree has over {most_nodes(config)} tokens, beyond which this model counts its own way")
    if attention_of(config) == "eager" and nodes**2 > rows * width**2:
        raise CannotFold("eager attention over the whole tree would cost more than padding (`sdpa` does not)")
    # On the CPU the tree also keeps the prompts from the head, which TRL does itself on a GPU.
    if call["input_ids"].device.type != "cpu" and nodes > (1 - LEAST_SAVING) * rows * width:
        raise CannotFold(f"it would save under {LEAST_SAVING:.0%} of the tokens")
    return folded


def _tree_call(model: PreTrainedModel, folded: Folded, device: torch.device) -> Call:
    labels = torch.from_numpy(folded.head_labels).to(device)[None]
    return {**tree_inputs(model, folded.tree, device), "shift_labels": labels, "fused_lm_head": True}
