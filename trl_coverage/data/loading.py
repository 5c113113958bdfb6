"""Data sets for the trainers, from a local file or from the Hub."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from datasets import Dataset, Features, IterableDataset, Json, List, Value
from datasets.exceptions import DatasetGenerationError

from ..errors import SetupError
from ..storage import digest_of
from .columns import IMAGES, TEMPLATE_INPUTS, TOKEN_LISTS, Wanted, checked_row, choose_columns, is_conversational
from .files import read_rows


def load_file(path: Path, wanted: Wanted) -> Dataset:
    """Check every row of a file, and return the wanted columns under TRL's names."""
    where, first = next(read_rows(path), ("", None))
    if first is None:
        raise SetupError(f"{path} has no rows.")
    # In conversations, tools and template options may be on some rows only.
    searched = read_rows(path) if any(isinstance(value, list) for value in first.values()) else ()
    anywhere = {name: None for _, row in searched for name in TEMPLATE_INPUTS if name in row}
    columns = choose_columns(wanted, anywhere | first, where)
    if set(columns) & set(IMAGES):
        raise SetupError(f"{path} has images, which only `dataset_name` can load. Give it the folder of the data set.")
    conversational = is_conversational(first, columns)

    def rows() -> Iterator[dict[str, Any]]:
        return (checked_row(row, columns, wanted, conversational, where) for where, row in read_rows(path))

    features = _features(next(rows()))
    # The cache is keyed on the content, so an edited file is never served stale.
    digest = hashlib.sha256(repr((digest_of(path), path.suffixes, columns, features)).encode())
    try:
        return Dataset.from_generator(rows, features=features, fingerprint=digest.hexdigest()[:32])
    except DatasetGenerationError as error:
        raise SetupError(f"{error.__cause__}") from None


def select_columns(dataset: Dataset | IterableDataset, wanted: Wanted, name: str) -> Dataset | IterableDataset:
    """The wanted columns of a Hub data set, under TRL's names. Its first row stands for the rest."""
    first = next(iter(dataset), None)
    if first is None:
        raise SetupError(f"{name} has no rows.")
    columns = choose_columns(wanted, first, name)
    checked_row(first, columns, wanted, is_conversational(first, columns), f"{name}, row 1")
    renames = {source: name for name, source in columns.items() if source != name}
    return dataset.select_columns(list(columns.values())).rename_columns(renames)


def _features(row: Mapping[str, Any]) -> Features:
    def feature(name: str, value: Any) -> Any:
        if name in TOKEN_LISTS:
            return List(Value("int64"))
        if isinstance(value, list | dict):  # as JSON, since messages need not all have the same fields
            return List(Json()) if isinstance(value, list) else Json()
        return Value("float64" if isinstance(value, float) else "string")

    return Features({name: feature(name, value) for name, value in row.items()})
