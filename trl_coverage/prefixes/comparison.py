"""Trying a model on a small prefix tree, against the padded path."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel

from trl_coverage.compat.model_internals import attention_of
from trl_coverage.core.models import underlying
from trl_coverage.core.modes import in_mode, without_cudnn_attention

from .attention import tree_inputs
from .support import attention_window, most_nodes, obstacle_to_sharing
from .tree import build_tree

# In tokens. The long branch shifts the short ones along the row. They are short, so that whatever leaks into one
# from its neighbour reaches all of it.
TRUNK, LONG, SHORT, BRANCHES = 3, 9, 3, 4
ROUNDING = {2: 0.15, 4: 5e-3, 8: 5e-3}  # by the bytes of a number, as a share of the logits' spread; 4 allows for TF32

_verdicts = WeakKeyDictionary[Module, dict[str, bool]]()


def runs_on_trees(model: PreTrainedModel, longest: int) -> bool:
    """Whether rows of up to `longest` tokens may be folded. The comparison runs once for each model."""
    config = model.config
    if obstacle_to_sharing(model) or longest > min(most_nodes(config), attention_window(config) or longest):
        return False
    known, attention = _verdicts.setdefault(underlying(model), {}), attention_of(config)
    if attention not in known:
        known[attention] = disagreement(model, model, model.device) is None
    return known[attention]


def disagreement(wrapped: Module, model: PreTrainedModel, device: torch.device) -> str | None:
    """How the model fails on a tree, or None. It is called as `wrapped`."""
    name, dtypes = f"`{model.config.model_type}`", [torch.float32]
    try:
        head = underlying(model).get_output_embeddings()
        with head.register_forward_hook(lambda _, __, logits: dtypes.append(logits.dtype)):  # autocast decides it
            error, when_misplaced = _errors(wrapped, underlying(model), device)
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # a model that reads the mask itself fails in a way of its own
        return f"{name} cannot run on a prefix tree ({type(failure).__name__}: {str(failure).partition(chr(10))[0]})"
    # Wrong positions must do clearly worse, or the comparison could not tell a fault from rounding.
    if error <= min(ROUNDING[dtypes[-1].itemsize], when_misplaced / 2):
        return None
    return (
        f"{name} does not give the padded path's logits on a prefix tree (they differ by {error:.2g} of their spread)"
    )


@torch.no_grad()
@without_cudnn_attention()
def _errors(wrapped: Module, model: PreTrainedModel, device: torch.device) -> tuple[float, float]:
    """Those of the short branches: as they should be run, and with their places in the row for positions."""
    vocabulary = model.config.get_text_config().vocab_size
    rows = np.random.default_rng(0).integers(vocabulary // 4, vocabulary // 2 + 1, size=(BRANCHES, TRUNK + LONG))
    rows[:, :TRUNK], rows[:, TRUNK] = rows[0, :TRUNK], vocabulary // 4 + np.arange(BRANCHES)
    tree = build_tree([rows[0], *rows[1:, : TRUNK + SHORT]])
    nodes = np.concatenate([path[TRUNK:] for path in tree.paths[1:]]).tolist()
    plain, folded = torch.from_numpy(rows[1:, : TRUNK + SHORT]).to(device), tree_inputs(model, tree, device)
    misplaced = folded | {"position_ids": torch.arange(len(tree.tokens), device=device)[None]}
    with in_mode(wrapped, training=False):
        padded = wrapped(input_ids=plain, attention_mask=torch.ones_like(plain), use_cache=False).logits
        expected = padded[:, TRUNK:].flatten(0, 1)
        right, wrong = (wrapped(**inputs, use_cache=False).logits[0, nodes] for inputs in (folded, misplaced))
    return _distance(right, expected), _distance(wrong, expected)


def _distance(logits: Tensor, expected: Tensor) -> float:
    """The median over positions, because rounding can send a token to another expert."""
    possible = (expected > -1e4).all(dim=0)  # some models rule tokens out with a huge negative logit
    logits, expected = logits[:, possible].float(), expected[:, possible].float()
    return ((logits - expected).std(dim=1) / expected.std(dim=1).clamp(min=1e-12)).median().item()
