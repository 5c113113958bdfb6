"""What rules out a prefix tree, and would not show in a comparison on a few tokens."""

import math
import re

from torch.nn import Module
from transformers import PreTrainedConfig

from trl_coverage.compat.model_internals import attention_of
from trl_coverage.core.models import has_length_dependent_positions, layer_configs, underlying, works_on_sequences

# Windows, chunks and scales that go by a token's place in its row.
_COUNTS_PLACES = re.compile(r"(window_size|chunk_size|floor_scale|index_topk\w*|local_attention)$")
_MIXES_NEIGHBOURS = re.compile("conv|linear|mamba|recurrent|hybrid")
_MIXING_ADAPTERS = ("LILY", "XLORA")  # while they are new and add nothing, no comparison could tell


def obstacle_to_sharing(model: Module) -> str | None:
    """Why this model must take the stock path, or None. What depends on the batch is decided per batch."""
    base = underlying(model)
    config, adapters = base.config.get_text_config(), getattr(model, "peft_config", {}).values()
    if not type(base.base_model).__module__.startswith("transformers.models."):
        return "the model brings its own code, which may treat long rows in ways that a short comparison cannot show"
    if attention_of(config) not in ("sdpa", "eager"):
        return f"`{attention_of(config)}` takes no tree mask (`sdpa` does)"
    if getattr(config, "use_bidirectional_attention", False) or not getattr(config, "is_causal", True):
        return "its attention is not causal"
    if any(map(_MIXES_NEIGHBOURS.search, getattr(config, "layer_types", None) or ())):
        return f"`{config.model_type}` has layers that carry each token into the next of its row"
    if has_length_dependent_positions(config):
        return "its rotary positions change with the length of the batch"
    if any(works_on_sequences(each) or each.peft_type in _MIXING_ADAPTERS for each in adapters):
        return "its adapter works on whole sequences"
    return None


def attention_window(config: PreTrainedConfig) -> int | None:
    """Whatever `layer_types` says: several architectures ignore that, and apply the window to every layer."""
    return min(filter(None, (getattr(each, "sliding_window", None) for each in layer_configs(config))), default=None)


def most_nodes(config: PreTrainedConfig) -> float:
    """The largest tree on which the model still goes by the positions and the mask that it is given."""
    config = config.get_text_config()
    limits = [value for name, value in vars(config).items() if _COUNTS_PLACES.search(name)]
    if attention_of(config) == "eager":  # older layers cut their own causal mask from a buffer of this size
        limits.append(getattr(config, "max_position_embeddings", None))
    return min((each - 1 for each in limits if isinstance(each, int) and each > 0), default=math.inf)
