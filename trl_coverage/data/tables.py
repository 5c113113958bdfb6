"""Rows from a CSV or TSV file."""

import csv
from collections.abc import Iterator
from pathlib import Path

from ..errors import SetupError
from ..limits import LONGEST_ROW
from .text import read_lines

SEPARATORS = ",;\t"


class Cell(str):
    """Text from a CSV file, where a number can only be written as text."""


def read_table(path: Path) -> Iterator[tuple[str, dict[str, Cell]]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    first = next((line for line in read_lines(path) if line.strip(f"{SEPARATORS} \n")), "")
    separator = max(SEPARATORS, key=first.count)
    spaced = first.count(f"{separator} ") == first.count(separator) > 0  # typed as `prompt, completion`
    reader = csv.reader(read_lines(path), delimiter=separator, skipinitialspace=spaced, strict=True)
    header: list[str] = []
    where, header_at, any_row = f"{path}, line 1", "", False
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                if len(cells) > 1 or cells == [""]:  # an empty row, and not a blank line
                    yield where, {}
            elif not header:
                header, header_at = _header(where, cells), where
            else:
                named = sum(map(bool, header))
                if not any_row and named == 1 and sum(bool(cell.strip()) for cell in cells) > 1 + (not header[0]):
                    raise SetupError(
                        f"{header_at}: {first.strip()!r:.60} names one column, and the next line has more. The header "
                        "must be the first line: delete a title above it. Text that holds a separator needs quotes."
                    )
                any_row = True
                yield where, _row(where, header, header_at, cells)
            where = f"{path}, line {reader.line_num + 1}"
    except csv.Error as error:
        raise SetupError(f"{where}: not valid CSV ({error}). Check its quotes, and that it is not cut off.") from None


def _header(where: str, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    if repeated := next((name for name in names if name and names.count(name) > 1), None):
        raise SetupError(f"{where}: the header has two columns named `{repeated}`.")
    return names


def _row(where: str, header: list[str], header_at: str, cells: list[str]) -> dict[str, Cell]:
    needed = max(at for at, name in enumerate(header, start=1) if name)
    if len(cells) < needed or any(cells[len(header) :]):
        cause = "The line may be cut off" if len(cells) < needed else "Text that holds the separator needs quotes"
        raise SetupError(
            f"{where}: {len(cells)} fields, but the header on {header_at.rpartition(', ')[2]}, {header}, has "
            f"{len(header)}. {cause}; and the header must be the first line, with no title above it."
        )
    return {name: Cell(cell) for name, cell in zip(header, cells, strict=False) if name}
