"""Rows from a local file, with text exactly as typed. `datasets` would turn `007` into 7.0 and `NA` into None."""

import json
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from pyarrow import ArrowException, ipc, memory_map, parquet
from pydantic import JsonValue

from trl_coverage.core.limits import LONGEST_JSON_LIST
from trl_coverage.core.terminal import warn_once
from trl_coverage.errors import SetupError

from .arrow import ROWS_AT_ONCE, rows_in_table
from .sources import Source, files_in, suffix_of
from .tables import read_table
from .text import read_lines
from .types import PlacedRow, Row, Rows


def numbered(rows: Iterable[Row], name: str) -> Rows:
    return (PlacedRow(f"{name}, row {number}", dict(row)) for number, row in enumerate(rows, start=1))


def read_rows(source: Source) -> Rows:
    """The rows of a file, or of its shards in turn. Rows without any value are skipped and counted."""
    files = files_in(source)
    if unknown := next((path for path in files if suffix_of(path) not in _READERS), None):
        raise SetupError(f"{unknown} must end in one of {', '.join(_READERS)}.")
    empty, first_empty = 0, ""
    for placed in chain.from_iterable(_READERS[suffix_of(path)](path) for path in files):
        if any(value.strip() if isinstance(value, str) else value is not None for value in placed.row.values()):
            yield placed
        else:
            empty, first_empty = empty + 1, first_empty or placed.where
    if empty:
        warn_once(f"Skipped {empty} empty row(s). The first is {first_empty}.")


def first_row(rows: Rows) -> PlacedRow:
    """One without columns, where there is none."""
    return next(rows, PlacedRow("", {}))


def _columnar(path: Path) -> Rows:
    try:
        if suffix_of(path) == ".parquet":
            batches = parquet.ParquetFile(path).iter_batches(ROWS_AT_ONCE)
        else:
            batches = ipc.open_stream(memory_map(str(path)))
        yield from numbered(chain.from_iterable(map(rows_in_table, batches)), str(path))
    except (OSError, ArrowException) as error:
        raise SetupError(f"{path} cannot be read: {error}") from None


def _json_lines(path: Path) -> Rows:
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            yield _record(f"{path}, line {number}", _parse_json(line.rstrip(), path, first_line=number), line)


def _json(path: Path) -> Rows:
    if not next((line for line in read_lines(path, LONGEST_JSON_LIST) if line.strip()), "").lstrip().startswith("["):
        yield from _json_lines(path)  # what `Dataset.to_json` writes
        return
    lines, size = [], 0
    for line in read_lines(path, LONGEST_JSON_LIST):
        lines.append(line)
        if (size := size + len(line)) > LONGEST_JSON_LIST:
            raise SetupError(f"{path} passes the limit of {LONGEST_JSON_LIST:,} characters. Save it as JSON Lines.")
    items = _parse_json("".join(lines), path, first_line=1)
    for number, value in enumerate(items if isinstance(items, list) else [items], start=1):
        yield _record(f"{path}, item {number}", value)


def _parse_json(text: str, path: Path, first_line: int) -> JsonValue:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise SetupError(
            f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}: column {error.colno}). "
            "Is it cut off, or a title? Expected one object per line, or in a .json file a list of objects."
        ) from None
    except RecursionError:
        raise SetupError(f"{path}, line {first_line}: the JSON is nested too deeply.") from None


def _record(where: str, value: JsonValue, source: str | None = None) -> PlacedRow:
    if not isinstance(value, dict):
        raise SetupError(f"{where}: expected an object with named fields, found {type(value).__name__}.")
    try:
        if source is None or "\\ud" in source.lower():
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise SetupError(f"{where}: {half} is half of a character, as where an emoji was cut off.") from None
    return PlacedRow(where, value)


_READERS: dict[str, Callable[[Path], Rows]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": read_table,
    ".tsv": read_table,
    ".parquet": _columnar,
    ".arrow": _columnar,
}
