"""Data sets for the trainers: from local files, from the Hub, or as given in Python."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from typing import Literal, TypeAlias, TypeVar

from datasets import Dataset, Features, IterableDataset, List, Value, concatenate_datasets
from datasets.exceptions import DatasetGenerationError

from trl_coverage.core.terminal import warn_once
from trl_coverage.errors import SetupError

from .arrow import ROWS_AT_ONCE, ExactJson, as_typed, nested_types
from .columns import TOKEN_LISTS, ColumnSpec, Layout, NoLayout
from .files import first_row, read_rows
from .hub import PLACE, Split, placed_rows, rows_of
from .layouts import IMAGES, TEMPLATE_INPUTS, TEXT_OR_MESSAGES, has_turns_in_columns
from .names import find_column
from .sources import Source, files_in, name_of
from .turns import is_conversation, is_untrained
from .types import Row, Rows

T = TypeVar("T")
Data: TypeAlias = Dataset | IterableDataset
EmptyAnswers = Literal["refuse", "skip", "keep"]

# TRL, or a second reading, would take these for the data.
_MISLEADING = (*TEXT_OR_MESSAGES, "conversations", "text", "history", "preferred_output", "non_preferred_output")


def load_file(source: Source, spec: ColumnSpec, training: bool = False) -> Dataset:
    """Check every row of a file or its shards, and return the needed columns under TRL's names, with `PLACE`."""
    files, name = files_in(source, training), name_of(source)
    if _images_in(first_row(read_rows(files)).row):
        raise SetupError(f"{name} has images, which only `dataset_name` can load. Give it the folder of the data set.")
    return _stored(lambda: read_rows(files), _survey(read_rows(files), spec, name), name, "refuse")


def select_columns(split: Split, spec: ColumnSpec, name: str) -> Data:
    """The same for a split of a named data set, but empty answers are skipped: a user cannot mend a published one.

    A stream is checked as it flows.
    """
    where, first = first_row(rows_of(split, name))
    if not isinstance(split, list) and _images_in(first):
        return _with_images(split, spec, name)
    layout = _survey(_surveyed_rows(split, name), spec, name)
    if not layout.empty_answer(layout.read(first, where)):
        layout.read(first, where, strict=True)
    if isinstance(split, IterableDataset):
        return _answered(_streamed(split, layout, name, dropped=list(first)), layout, name)
    return _stored(lambda: rows_of(split, name), layout, name, "skip")


def standardised(data: T, spec: ColumnSpec, name: str) -> T | Data:
    """A data set that was given to a trainer, in TRL's layout and with its other columns.

    One that is so already comes back as it is, as does one that only the user's own code can read.
    """
    if not isinstance(data, Data) or (isinstance(data, Dataset) and data.format["type"] == "custom"):
        return data
    first = next(iter(data), None)
    if first is None or PLACE in first or _images_in(first):
        return data
    try:
        layout = _survey(_surveyed_rows(data, name), spec, name)
    except NoLayout:
        return data
    if layout.as_is and layout.names != ("text",):
        return data
    misleading = [column for column in first if column in _MISLEADING]
    if isinstance(data, IterableDataset):
        return _streamed(data, layout, name, dropped=misleading)
    if all(_is_standard(row, layout.read(row, where)) for where, row in placed_rows(data, name)):
        return data
    rows = _stored(lambda: placed_rows(data, name), layout, name, "keep")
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


def _survey(rows: Rows, spec: ColumnSpec, name: str) -> Layout:
    """The first row's layout, but a later row may have the first tools or the first system prompt."""
    where, first = first_row(rows)
    if not first:
        raise SetupError(f"{name} has no rows.")
    layout = Layout.of(first, spec, where)
    for where, row in () if layout.as_is else rows:
        if layout.conversational or has_turns_in_columns(row):
            standard = layout.standard(row, where)
            late = tuple(key for key in TEMPLATE_INPUTS if key in standard and key not in layout.extras)
            if late or (not layout.conversational and is_conversation(standard.get("prompt"))):
                layout = replace(layout, extras=layout.extras + late, conversational=True)
    return layout


def _stored(rows: Callable[[], Rows], layout: Layout, name: str, empty_answers: EmptyAnswers) -> Dataset:
    def read() -> Iterator[Row]:
        for where, given in rows():
            row = layout.read(given, where, strict=empty_answers == "refuse")
            if empty_answers != "skip" or not layout.empty_answer(row):
                yield row | {PLACE: where}

    if (first := next(read(), None)) is None:
        raise SetupError(f"{name} has only empty answers.")
    features = Features({key: _feature(key, value) for key, value in first.items()})
    # The cache is keyed on the content, so edited data is never served stale.
    digest, total = hashlib.sha256(repr((version("trl-coverage"), layout, empty_answers)).encode()), 0
    for placed in rows():
        digest.update(repr(placed).encode())
        total += 1
    try:
        stored = Dataset.from_generator(
            lambda: ({key: _as_json(value) for key, value in row.items()} for row in read()),
            features=features,
            fingerprint=digest.hexdigest()[:32],
        )
    except DatasetGenerationError as error:
        raise SetupError(f"{error.__cause__}") from None
    if skipped := total - len(stored):
        warn_once(f"{name}: skipped {skipped} row(s) with an empty answer.")
    return stored


def _answered(data: Data, layout: Layout, name: str) -> Data:
    def has_answer(*values: object) -> bool:
        if empty := layout.empty_answer(dict(zip(layout.names, values, strict=True))):
            warn_once(f"{name}: rows with an empty answer in `{empty}` are skipped.")
        return not empty

    answered = data.filter(has_answer, input_columns=list(layout.names))
    if next(iter(answered), None) is None:
        raise SetupError(f"{name} has only empty answers.")
    return answered


def _as_json(value: object) -> object:
    """Turns and options become JSON text, which `datasets` stores as it is."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return list(map(_as_json, value)) if is_conversation(value) else value


def _feature(name: str, value: object) -> List | ExactJson | Value:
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
        return layout.read(as_typed(row, nested), where) | {PLACE: where}

    return (stream.decode(False) if nested else stream).map(read, with_indices=True, remove_columns=dropped)


def _images_in(row: Row) -> list[str]:
    return [column for column in IMAGES if column in row]


def _with_images(data: Data, spec: ColumnSpec, name: str) -> Data:
    """TRL reads these rows only as it trains, so they must be in its layout already."""
    layout = _survey(islice(placed_rows(data, name), 1), spec, name)
    is_implicit = "chosen" in layout.names and "prompt" not in layout.names  # reading moves the turns of these
    columns: dict[str, str] = {}
    for where, row in _surveyed_rows(data, name):
        read, keys = layout.read(row, where), (*layout.names, *layout.extras)
        columns = {key: find_column(spec.renamed.get(key, key), row, where) or key for key in keys}
        for key in layout.names:
            turns, given = read[key] if layout.conversational else [], row.get(columns[key])
            is_changed = given is None or (turns and not is_implicit and _roles(turns) != _roles(given))
            if is_changed or any(map(is_untrained, turns)):
                raise SetupError(f"{where}: rows with images must be in TRL's own layout, with no `weight`.")
    kept = data.select_columns([*columns.values(), *_images_in(next(iter(data)))])
    kept = kept.rename_columns({source: key for key, source in columns.items() if source != key})
    if isinstance(kept, Dataset):
        kept = kept.add_column(PLACE, [f"{name}, row {number}" for number in range(1, len(kept) + 1)])
    return _answered(kept, layout, name)


def _roles(turns: object) -> list[str]:
    return [turn["role"] for turn in turns] if is_conversation(turns) else []
