"""How much the sampler may keep at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
import torch
from transformers import PreTrainedConfig

from .rows import Start

SHARE_OF_FREE_MEMORY = 0.5  # the rest is for the forward pass
# A prompt keeps its place until its slowest sample ends, so a full batch needs more places than it has new prompts.
SPARE_PLACES = 4


@dataclass(frozen=True)
class Room:
    rows: int
    prompts: int
    prompt_tokens: int  # of the longest
    new_tokens: int

    @property
    def tokens(self) -> int:
        """The most whose keys and values are ever kept."""
        return self.prompts * self.prompt_tokens + self.rows * self.new_tokens


def room_for(starts: Sequence[Start], batch_size: int, most_tokens: float, shares_prompts: bool) -> Room:
    """The largest batch that keeps at most `most_tokens`, and never less than one row."""
    rows, prompts = sum(len(each.request.sample_indices) for each in starts), len({each.prompt_ids for each in starts})
    longest = max(len(each.prompt_ids) for each in starts), max(each.request.params.max_new_tokens for each in starts)

    def with_rows(count: int) -> Room:
        places = min(prompts, SPARE_PLACES * math.ceil(count * prompts / rows))
        return Room(count, min(places, count) if shares_prompts else count, *longest)

    rooms = map(with_rows, range(min(batch_size, rows), 1, -1))
    return next((room for room in rooms if room.tokens <= most_tokens), with_rows(1))


def tokens_that_fit(config: PreTrainedConfig, dtype: torch.dtype, device: torch.device) -> float:
    return SHARE_OF_FREE_MEMORY * free_bytes(device) / bytes_per_token(config, dtype)


def bytes_per_token(config: PreTrainedConfig, dtype: torch.dtype) -> int:
    """Of its keys and values in all layers."""
    config = config.get_text_config()
    heads = getattr(config, "num_attention_heads", None) or 1
    width = getattr(config, "head_dim", None) or getattr(config, "hidden_size", heads) // heads
    kept_heads = getattr(config, "num_key_value_heads", None) or heads
    return 2 * getattr(config, "num_hidden_layers", 1) * kept_heads * width * dtype.itemsize


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    held_unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + held_unused


def tokens_per_pass(device: torch.device) -> int:
    """Of prompts. More are no faster, and their activations take memory."""
    return 1024 if device.type == "cpu" else 8192
