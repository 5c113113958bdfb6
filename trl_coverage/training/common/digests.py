"""Digests of what a trainer was given, as it is in memory, so that the source and its file format do not matter."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset
from torch.distributed.tensor import DTensor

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


def digest_of_weights(model: torch.nn.Module, vocabulary: int) -> str:
    """Of evenly spaced weights from each tensor that this rank holds, leaving out those that start at random."""
    is_adapter, digest = hasattr(model, "peft_config"), hashlib.sha256()
    for name, parameter in model.named_parameters():
        if is_adapter and (parameter.requires_grad or (".ref." in name and "lora_B" not in name)):
            continue
        values = getattr(parameter, "ds_tensor", parameter).data
        values = values.to_local() if isinstance(values, DTensor) else values
        if values.is_meta:
            continue
        if values.shape[:1] == (vocabulary,):  # added tokens come last
            values = values[: vocabulary // 2]
        spaced = values.flatten()[:: values.numel() // _MOST_WEIGHTS_READ | 1]
        digest.update(spaced.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:20]
