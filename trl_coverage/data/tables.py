"""Rows from a CSV or TSV file."""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trl_coverage.core.limits import LONGEST_ROW
from trl_coverage.errors import SetupError

from .quoting import uses_quoting
from .sources import suffix_of
from .text import read_lines
from .types import PlacedRow, Rows

SEPARATORS = ",;\t"


class Cell(str):
    """Text from a CSV file, where a number can only be written as text."""


def read_table(path: Path) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    first = next((line for line in read_lines(path) if line.strip(f"{SEPARATORS} \n")), "")
    separator = max(SEPARATORS[::-1] if suffix_of(path) == ".tsv" else SEPARATORS, key=first.count)
    spaced = first.count(f"{separator} ") == first.count(separator) > 0  # typed as `prompt, completion`
    quoted = separator != "\t" or spaced or '"' in first or uses_quoting(path, first.count("\t"))
    header, header_at, width = list[str](), "", None
    for where, cells in _records(path, separator, spaced, quoted):
        if not any(cell.strip() for cell in cells):
            if len(cells) > 1 or cells == [""]:  # an empty row, and not a blank line
                yield PlacedRow(where, {})
        elif not header:
            header, header_at = _names(cells), where
        else:
            filled = sum(bool(cell.strip()) for cell in cells)
            if width is None and sum(map(bool, header)) == 1 and filled > 1 + (not header[0]):
                raise SetupError(
                    f"{header_at}: {first.strip()!r:.60} names one column, and the next line has more. The header "
                    "must be the first line: delete a title above it. Text that holds a separator needs quotes."
                )
            width = width or max(len(cells), len(header))
            _check_width(where, header, header_at, cells, width)
            yield PlacedRow(where, {name: Cell(cell) for name, cell in zip(header, cells, strict=False) if name})


def _records(path: Path, separator: str, spaced: bool, quoted: bool) -> Iterator[tuple[str, list[str]]]:
    quote = '"' if quoted else None
    reader = csv.reader(read_lines(path), delimiter=separator, skipinitialspace=spaced, strict=True, quotechar=quote)
    where = f"{path}, line 1"
    try:
        for cells in reader:
            yield where, cells
            where = f"{path}, line {reader.line_num + 1}"
    except csv.Error as error:
        raise SetupError(f"{where}: not valid CSV ({error}). Check its quotes, and that it is not cut off.") from None


def _names(cells: list[str]) -> list[str]:
    """Columns of one name get trailing spaces, so that they are refused as ambiguous only if one is needed."""
    names = [cell.strip() for cell in cells]
    counts = Counter(names)
    return [name + " " * (at + 1) if name and counts[name] > 1 else name for at, name in enumerate(names)]


def _check_width(where: str, header: list[str], header_at: str, cells: list[str], width: int) -> None:
    """Empty fields past the header are harmless only where every row has them: one row's may be a stray separator."""
    short = len(cells) < max(at for at, name in enumerate(header, start=1) if name)
    if short or any(cells[len(header) :]) or max(len(cells), len(header)) != width:
        cause = "The line may be cut off" if short else "Text that holds the separator, here or above, needs quotes"
        raise SetupError(
            f"{where}: {len(cells)} fields, but the header on {header_at.rpartition(', ')[2]}, {header}, has "
            f"{len(header)}. {cause}; and the header must be the first line, with no title above it."
        )
