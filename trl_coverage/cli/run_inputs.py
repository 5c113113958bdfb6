"""Telling a trainer what the recipe calls its data and models, for the refusals of a resumed run."""

import hashlib
import json
from contextlib import suppress
from itertools import islice
from pathlib import Path

from datasets import Dataset, IterableDataset

from trl_coverage.core.storage import quick_digest_of
from trl_coverage.data.sources import files_in, name_of
from trl_coverage.errors import SetupError
from trl_coverage.training.common.resuming import Inputs

from .recipe import Recipe

_STREAM_ROWS_READ = 1000


def inputs_of(recipe: Recipe, rows: Dataset | IterableDataset) -> Inputs:
    key = next((key for key in ("train_file", "dataset_name") if recipe[key]), None)
    reference = "ref_model_name_or_path" if recipe.values.get("ref_model_name_or_path") else "model_name_or_path"
    return Inputs(
        data=f"`{key}`: {name_of(recipe[key])}" if key else "The data of `datasets`",
        model=f"`model_name_or_path`: the base model of {recipe['model_name_or_path']}",
        reference=f"`{reference}`: the reference model {recipe[reference]}",
        stream_digest=_digest_of_stream(recipe, rows) if isinstance(rows, IterableDataset) else None,
        starts_from_model=True,
    )


def _digest_of_stream(recipe: Recipe, rows: IterableDataset) -> str:
    """Of its first rows, and of its files where they are local."""
    parts: list[object] = [*islice(rows, _STREAM_ROWS_READ)]
    for name in (recipe["dataset_name"], *(each.path for each in recipe["datasets"] or ())):
        if name and Path(name).is_dir():
            with suppress(SetupError):  # a layout that only `datasets` reads
                parts += map(quick_digest_of, files_in(name, training=True))
    return hashlib.sha256(json.dumps(parts, default=lambda value: type(value).__name__).encode()).hexdigest()[:20]
