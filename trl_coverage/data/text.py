"""The lines of a text file that a user saved."""

import gzip
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from trl_coverage.core.limits import LONGEST_ROW
from trl_coverage.errors import SetupError


def is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_lines(path: Path, longest: int = LONGEST_ROW) -> Iterator[str]:
    """UTF-8, gzipped or not. A line break is the same text whichever system saved it."""
    opener, number = gzip.open if is_zipped(path) else open, 1
    try:
        # A bad byte is kept until its line comes up, since the decoder reads ahead and could not name that line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number in count(1):
                if not (line := file.readline(longest + 1)):
                    return
                if len(line) > longest:
                    raise SetupError(f"{path}, line {number} is longer than the limit of {longest:,} characters.")
                if b"\0" in line.encode():
                    raise UnicodeError
                yield line
    except UnicodeError:
        raise SetupError(f"{path}, line {number} is not UTF-8 text. Save the file as UTF-8.") from None
    except (EOFError, zlib.error) as error:
        raise SetupError(f"{path}, line {number}: the compressed file is cut off or damaged ({error}).") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror or error}.") from None
