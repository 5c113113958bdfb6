"""Data sets for the trainers: from local files, from the Hub, or as given in Python."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from typing import Any

from datasets import Dataset, Features, IterableDataset, List, Value, concatenate_datasets
from datasets.exceptions import DatasetGenerationError

from trl_coverage.errors import SetupError

from .arrow import ROWS_AT_ONCE, ExactJson, as_typed, nested_types
from .columns import TOKEN_LISTS, ColumnSpec, Layout, NoLayout, has_images
from .files import Rows, read_rows
from .hub import PLACE, Split, placed_rows, rows_of
from .layouts import IMAGES, TEMPLATE_INPUTS, TEXT_OR_MESSAGES, Row, has_turns_in_columns
from .names import find_column
from .sources import Source, files_in, name_of
from .turns import is_conversation, is_untrained

Data = Dataset | IterableDataset

# TRL, or a second reading, would take these for the data.
_MISLEADING = (*TEXT_OR_MESSAGES, "conversations", "text", "history", "preferred_output", "non_preferred_output")


def load_file(source: Source, wanted: ColumnSpec, training: bool = False) -> Dataset:
    """Check every row of a file or its shards, and return the wanted columns under TRL's names, with `PLACE`."""
    files = files_in(source, training)
    if has_images(next(read_rows(files), ("", {}))[1]):
        raise SetupError(
            f"{name_of(source)} has images, which only `dataset_name` can load. Give it the folder of the data set."
        )
    return _stored(lambda: read_rows(files), _survey(read_rows(files), wanted, name_of(source)), strict=True)


def select_columns(split: Split, wanted: ColumnSpec, name: str) -> Data:
    """The same for a split of a named data set. A stream is checked as it flows."""
    where, first = next(rows_of(split, name), ("", {}))
    if not isinstance(split, list) and has_images(first):
        return _with_images(split, wanted, name)
    layout = _survey(_surveyed_rows(split, name), wanted, name)
    layout.read(first, where)
    if isinstance(split, IterableDataset):
        return _streamed(split, layout, name, dropped=list(first))
    return _stored(lambda: rows_of(split, name), layout, strict=False)


def standardised(data: Any, wanted: ColumnSpec, name: str) -> Any:
    """A data set that was given to a trainer, in TRL's layout and with its other columns.

    One that is so already comes back as it is, as does one that only the user's own code can read.
    """
    if not isinstance(data, Data) or (isinstance(data, Dataset) and data.format["type"] == "custom"):
        return data
    first = next(iter(data), None)
    if first is None or PLACE in first or has_images(first):
        return data
    try:
        layout = _survey(_surveyed_rows(data, name), wanted, name)
    except NoLayout:
        return data
    if layout.as_is and layout.names != ("text",):
        return data
    misleading = [column for column in first if column in _MISLEADING]
    if isinstance(data, IterableDataset):
        return _streamed(data, layout, name, dropped=misleading)
    unchanged = [_is_standard(row, layout.read(row, where, strict=False)) for where, row in placed_rows(data, name)]
    if all(unchanged):
        return data
    rows = _stored(lambda: placed_rows(data, name), layout, strict=False)
    others = [column for column in data.column_names if column not in (*misleading, *rows.column_names)]
    return concatenate_datasets([rows, data.with_format(None).select_columns(others)], axis=1) if others else rows


def _is_standard(given: Row, read: Row) -> bool:
    """Whether TRL would see in the row as given just what we read."""
    turns = [turn for value in read.values() if is_conversation(value) for turn in value]
    if any("tool_calls" in turn for turn in turns) or any(name in read for name in TEMPLATE_INPUTS):
        return False
    stray = ("text" in given and "completion" in read) or ("prompt" in given and "prompt" not in read)
    return not stray and all(given.get(name) == value for name, value in read.items())


def _surveyed_rows(split: Split, name: str) -> Rows:
    if not isinstance(split, IterableDataset):
        return rows_of(split, name)
    return islice(rows_of(split, name), ROWS_AT_ONCE if has_turns_in_columns(next(iter(split), {})) else 1)


def _survey(rows: Rows, wanted: ColumnSpec, name: str) -> Layout:
    """The first row's layout, but a later row may have the first tools or the first system prompt."""
    where, first = next(rows, ("", None))
    if first is None:
        raise SetupError(f"{name} has no rows.")
    layout = Layout.of(first, wanted, where)
    for where, row in () if layout.as_is else rows:
        if layout.conversational or has_turns_in_columns(row):
            standard = layout.standard(row, where)
            late = tuple(key for key in TEMPLATE_INPUTS if key in standard and key not in layout.extras)
            if late or (not layout.conversational and is_conversation(standard.get("prompt"))):
                layout = replace(layout, extras=layout.extras + late, conversational=True)
    return layout


def _stored(rows: Callable[[], Rows], layout: Layout, strict: bool) -> Dataset:
    def read() -> Iterator[Row]:
        return (layout.read(row, where, strict) | {PLACE: where} for where, row in rows())

    # The cache is keyed on the content, so edited data is never served stale.
    features = Features({name: _feature(name, value) for name, value in next(read()).items()})
    digest = hashlib.sha256(repr((version("trl-coverage"), layout, strict)).encode())
    for row in rows():
        digest.update(repr(row).encode())
    try:
        return Dataset.from_generator(
            lambda: map(encoded, read()), features=features, fingerprint=digest.hexdigest()[:32]
        )
    except DatasetGenerationError as error:
        raise SetupError(f"{error.__cause__}") from None


def encoded(row: Mapping[str, Any]) -> Row:
    """With its turns and options as JSON text, which `datasets` stores as it is."""

    def as_text(value: Any) -> Any:
        if isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        return list(map(as_text, value)) if is_conversation(value) else value

    return {name: as_text(value) for name, value in row.items()}


def _feature(name: str, value: Any) -> Any:
    if name in TOKEN_LISTS:
        return List(Value("int64"))
    if isinstance(value, list | dict):  # as JSON, since messages need not all have the same fields
        return List(ExactJson()) if isinstance(value, list) else ExactJson()
    return Value("float64" if isinstance(value, float) else "string")


def _streamed(stream: IterableDataset, layout: Layout, name: str, dropped: list[str]) -> IterableDataset:
    if layout.conversational:
        layout = replace(layout, extras=tuple(dict.fromkeys((*layout.extras, *TEMPLATE_INPUTS))))
    nested = nested_types(stream.features.arrow_schema) if stream.features else {}

    def read(row: Row, index: int) -> Row:
        where = f"{name}, row {index + 1}"
        return layout.read(as_typed(row, nested), where, strict=False) | {PLACE: where}

    return (stream.decode(False) if nested else stream).map(read, with_indices=True, remove_columns=dropped)


def _with_images(data: Data, wanted: ColumnSpec, name: str) -> Data:
    """TRL reads these rows only as it trains, so they must be in its layout already."""
    images = [column for column in IMAGES if column in next(iter(data))]
    layout = _survey(islice(placed_rows(data, name), 1), wanted, name)
    columns: dict[str, str] = {}
    for where, row in _surveyed_rows(data, name):
        read = layout.read(row, where, strict=False)
        wanted_names = (*layout.names, *layout.extras)
        columns = {key: find_column(wanted.renamed.get(key, key), row, where) or key for key in wanted_names}
        for key in layout.names:
            turns = read[key] if layout.conversational else []
            given = row.get(columns[key])
            moved = "prompt" not in layout.names and "chosen" in layout.names
            if (
                given is None
                or any(map(is_untrained, turns))
                or (turns and not moved and _roles(turns) != _roles(given))
            ):
                raise SetupError(f"{where}: rows with images must be in TRL's own layout, with no `weight`.")
    kept = data.select_columns([*columns.values(), *images])
    kept = kept.rename_columns({source: key for key, source in columns.items() if source != key})
    if isinstance(kept, IterableDataset):
        return kept
    return kept.add_column(PLACE, [f"{name}, row {number}" for number in range(1, len(kept) + 1)])


def _roles(turns: Any) -> list[str]:
    return [turn["role"] for turn in turns] if is_conversation(turns) else []
