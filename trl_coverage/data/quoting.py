"""Whether the quotes in a tab-separated file are text. Most programs write them as typed; pandas and Excel quote."""

import csv
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from trl_coverage.errors import SetupError

from .text import read_lines


class _Sign(Enum):
    TYPED = auto()  # no program that quotes would have written this
    QUOTING = auto()  # only such a program would
    EITHER = auto()


def uses_quoting(path: Path, tabs: int) -> bool:
    """`tabs` is the header's count. A file that reads well both ways, and differently, is refused."""
    lines: dict[_Sign, int] = {}
    for sign, line in _signs(path, tabs):
        lines.setdefault(sign, line)
    advice = "Save the file as CSV or JSON Lines."
    if _Sign.TYPED in lines and _Sign.QUOTING in lines:
        raise SetupError(
            f"{path}, line {lines[_Sign.TYPED]}: its quotes are text, or it is cut off, while those on line "
            f"{lines[_Sign.QUOTING]} enclose a cell. {advice}"
        )
    if set(lines) == {_Sign.EITHER}:
        raise SetupError(f"{path}, line {lines[_Sign.EITHER]}: the quotes may be text, or enclose a cell. {advice}")
    return _Sign.TYPED not in lines


def _signs(path: Path, tabs: int) -> Iterator[tuple[_Sign, int]]:
    record: list[str] = []

    def recorded() -> Iterator[str]:
        for line in read_lines(path):
            record.append(line)
            yield line

    number = 1
    try:
        for cells in csv.reader(recorded(), delimiter="\t", strict=True):
            text, at = "".join(record), 0
            each_line_is_a_row = all(line.count("\t") == tabs for line in record if line.strip())
            for cell in cells if '"' in text else ():
                if enclosed := text.startswith('"', at):
                    yield _sign_of_enclosed(cell, each_line_is_a_row), number
                elif '"' in cell:
                    yield _Sign.TYPED, number
                at += len(cell) + 1 + enclosed * (cell.count('"') + 2)
            number += len(record)
            record.clear()
    except csv.Error:
        yield _Sign.TYPED, number


def _sign_of_enclosed(cell: str, each_line_is_a_row: bool) -> _Sign:
    if '"' in cell or (not each_line_is_a_row and ("\t" in cell or "\n" in cell)):
        return _Sign.QUOTING
    if not cell or any(mark in cell for mark in ",;\t\n"):  # Excel quotes a list separator too
        return _Sign.EITHER
    return _Sign.TYPED
