"""The splits of a data set that is named, on the Hub or on the disk, and their rows."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from datasets import Dataset, DatasetDict, IterableDataset, load_dataset, load_dataset_builder, load_from_disk
from datasets.exceptions import DatasetsError

from trl_coverage.errors import SetupError

from .arrow import ROWS_AT_ONCE, rows_in_table
from .files import numbered, read_rows
from .sources import files_in, is_saved_dataset
from .types import PlacedRow, Row, Rows

Split: TypeAlias = Dataset | IterableDataset | list[Path]

# The column in which a loaded row names its origin, such as "train.csv, line 7".
PLACE = "trl_coverage_place"


def open_splits(name: str, config: str | None, streaming: bool = False) -> Mapping[str, Split]:
    """Local text files are only listed, for our own readers, which keep text and numbers as typed."""
    path = Path(name).expanduser()
    with explaining(name):
        if is_saved_dataset(path):
            saved = load_from_disk(str(path))
            splits = saved if isinstance(saved, DatasetDict) else {"train": saved}
            return {key: split.to_iterable_dataset() if streaming else split for key, split in splits.items()}
        if not path.exists() and glob.escape(name) != name:
            return {"train": files_in(name, training=True)}
        if path.is_dir() and not streaming:
            builder = load_dataset_builder(str(path), config)
            read_its_own_way = builder.info.features or getattr(builder.config, "field", None)  # as its card says
            if builder.name in ("json", "csv") and not read_its_own_way:
                return {str(key): list(map(Path, files)) for key, files in builder.config.data_files.items()}
        return load_dataset(str(path) if path.is_dir() else name, config, streaming=streaming)


def open_split(name: str, config: str | None, split: str) -> Split:
    """Local data with one split gives that, whatever its name. `split` may be a slice, such as `test[:100]`."""
    if Path(name).expanduser().exists() or glob.escape(name) != name:
        splits = open_splits(name, config)
        if split in splits:
            return splits[split]
        if len(splits) == 1 and split.isidentifier():
            return next(iter(splits.values()))
    with explaining(name):
        return load_dataset(name, config, split=split)


@contextmanager
def explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, DatasetsError) as error:
        raise SetupError(f"The data set {name} cannot be loaded: {error.__cause__ or error}") from None


def rows_of(split: Split, name: str) -> Rows:
    return read_rows(split) if isinstance(split, list) else placed_rows(split, name)


def placed_rows(rows: Iterable[Row], name: str) -> Rows:
    """Each row of a data set or a list, with the place that it came from."""
    if isinstance(rows, Dataset) and rows.format["type"] != "custom":
        rows = chain.from_iterable(map(rows_in_table, rows.with_format("arrow").iter(ROWS_AT_ONCE)))
    return (PlacedRow(row.pop(PLACE, where), row) for where, row in numbered(rows, name))
