"""How much the sampler may keep at once."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from transformers import PreTrainedConfig

from trl_coverage.core.models import layer_configs

from .rows import Start

SHARE_OF_FREE_MEMORY = 0.5  # the rest is for the forward pass
# A prompt keeps its place until its slowest sample ends, so a full batch needs more places than it has new prompts.
SPARE_PLACES = 4
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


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


def room_for(
    starts: Sequence[Start], batch_size: int, most_tokens: float, shares_prompts: bool, copied: float = 0
) -> Room:
    """The largest batch that keeps at most `most_tokens`, and never less than one row.

    `copied` is the share of each row's whole history that a step copies.
    """
    rows, prompts = sum(len(each.request.sample_indices) for each in starts), len({each.prompt_ids for each in starts})
    longest = max(len(each.prompt_ids) for each in starts), max(each.request.params.max_new_tokens for each in starts)

    def with_rows(count: int) -> Room:
        places = min(prompts, SPARE_PLACES * math.ceil(count * prompts / rows))
        return Room(count, min(places, count) if shares_prompts else count, *longest)

    rooms = map(with_rows, range(min(batch_size, rows), 1, -1))
    return next(
        (room for room in rooms if room.tokens + copied * room.rows * sum(longest) <= most_tokens), with_rows(1)
    )


def tokens_that_fit(config: PreTrainedConfig, dtype: torch.dtype, device: torch.device) -> float:
    return SHARE_OF_FREE_MEMORY * free_bytes(device) / bytes_per_token(config, dtype)


def bytes_per_token(config: PreTrainedConfig, dtype: torch.dtype) -> int:
    """Of its keys and values in all layers."""
    return 2 * dtype.itemsize * sum(map(_key_width, layer_configs(config)))


def copied_share(config: PreTrainedConfig) -> float:
    """Of a token's bytes: what one layer takes for a copy of them, and for repeating its grouped heads."""
    layers = layer_configs(config)
    heads, key_heads = _head_counts(layers[0])
    return (1 + heads / key_heads) / len(layers)


def _head_counts(layer: PreTrainedConfig) -> tuple[int, int]:
    """Of queries, and of keys."""
    heads = getattr(layer, "num_attention_heads", None) or 1
    return heads, getattr(layer, "num_key_value_heads", None) or heads


def _key_width(layer: PreTrainedConfig) -> int:
    if rank := getattr(layer, "kv_lora_rank", None):  # latent attention keeps less
        return rank
    heads, key_heads = _head_counts(layer)
    width = getattr(layer, "head_dim", None) or getattr(layer, "hidden_size", heads) // heads
    return key_heads * width


def free_bytes(device: torch.device) -> float:
    if device.type != "cuda":
        limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
        in_container = int(limit) - psutil.Process().memory_info().rss if limit.isdecimal() else math.inf
        return min(psutil.virtual_memory().available, in_container) / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    held_unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + held_unused


def tokens_per_pass(device: torch.device) -> int:
    """Of prompts. More are no faster, and their activations take memory."""
    return 1024 if device.type == "cpu" else 8192
