"""Which models give the same result on a prefix tree."""

from torch.nn import Module
from transformers import PreTrainedConfig

from trl_coverage.compat.model_internals import attention_of
from trl_coverage.core.models import has_length_dependent_positions, underlying

# Each of these mixes tokens only through attention, and takes its mask and positions as given. The tests hold every
# one to the padded path.
ARCHITECTURES = frozenset(
    {
        *("cohere", "cohere2", "exaone4", "gemma", "gemma2", "gemma3_text", "glm4", "gpt2", "gpt_neox", "granite"),
        *("llama", "ministral", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "phi", "phi3", "qwen2", "qwen2_moe"),
        *("qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2"),
    }
)


def obstacle_to_sharing(model: Module) -> str | None:
    """Why this model must take the stock path, or None. What depends on the batch is decided per batch."""
    base = underlying(model)
    config, adapters = base.config, getattr(model, "peft_config", {}).values()
    is_stock = type(base.base_model).__module__.startswith("transformers.models.")
    if config.model_type not in ARCHITECTURES or not is_stock:
        return f"the architecture `{config.model_type}` is not known to be exact on a prefix tree"
    if attention_of(config) not in ("sdpa", "eager"):
        return f"`{attention_of(config)}` takes no tree mask (`sdpa` does)"
    if getattr(config, "use_bidirectional_attention", False) or not getattr(config, "is_causal", True):
        return "its attention is not causal"
    if has_length_dependent_positions(config):
        return "its rotary positions change with the length of the batch"
    if any(
        each.is_prompt_learning or each.is_adaption_prompt or getattr(each, "alora_invocation_tokens", None)
        for each in adapters
    ):
        return "its adapter works on whole sequences"
    return None


def attention_window(config: PreTrainedConfig) -> int | None:
    """Whatever `layer_types` says: several architectures ignore that, and apply the window to every layer."""
    return getattr(config, "sliding_window", None) or None
