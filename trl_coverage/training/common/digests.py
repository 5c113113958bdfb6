"""Digests of what a trainer was given, as it is in memory, so that the source and its file format do not matter."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset

from trl_coverage.compat.sharding import local_shard
from trl_coverage.compat.types import REFERENCE_KEYS

_MOST_WEIGHTS_READ = 2**16  # of each tensor


def digest_of_rows(rows: Dataset, also: list[str]) -> str:
    """Of the tokens, labels and masks in their order, and the columns in `also`. Of every column if it has none."""
    columns = [name for name in sorted(rows.column_names) if name not in REFERENCE_KEYS]
    trained = [name for name in columns if name.endswith(("_ids", "labels", "_mask", "seq_lengths"))]
    digest = hashlib.sha256()
    for batch in rows.with_format("arrow", columns=[*trained, *also] if trained else columns).iter(1000):
        for name in sorted(batch.column_names):
            for part in _as_bytes(batch[name].combine_chunks()):
                digest.update(part)
    return digest.hexdigest()[:20]


def _as_bytes(values: pa.Array) -> Iterator[bytes]:
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        yield from _as_bytes(values.value_lengths())
        yield from _as_bytes(values.flatten())
    elif pa.types.is_integer(values.type) and not values.null_count:
        yield values.to_numpy().astype(np.int64).tobytes()
    else:
        yield repr(values.to_pylist()).encode()


def digest_of_weights(model: torch.nn.Module, embeddings: int, first_added: int) -> str:
    """Of evenly spaced weights from each tensor that this rank holds.

    What may start at random is left out: a new adapter, and the embeddings of added tokens, from `first_added` on.
    """
    is_adapter, digest = hasattr(model, "peft_config"), hashlib.sha256()
    for name, parameter in model.named_parameters():
        if is_adapter and (parameter.requires_grad or (".ref." in name and "lora_B" not in name)):
            continue
        values = local_shard(parameter)
        if values.is_meta:
            continue
        if values.shape[:1] == (embeddings,):
            values = values[:first_added]
        spaced = values.flatten()[:: values.numel() // _MOST_WEIGHTS_READ | 1]
        digest.update(spaced.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:20]
