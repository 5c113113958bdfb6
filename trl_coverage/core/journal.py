"""Records that survive a kill: versioned JSON Lines, one file per rank, each headed by the settings that made them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trl_coverage.errors import SetupError

from .storage import Format


class Journal:
    def __init__(self, folder: Path, stem: str, form: Format, settings: Mapping[str, object]) -> None:
        self.folder, self.stem, self.form, self.settings = folder, stem, form, json.loads(json.dumps(settings))
        self._opening = json.dumps({"format": form.name})[:-1].encode()
        self._read: dict[Path, tuple[int, int]] = {}  # bytes and lines

    def files(self) -> list[Path]:
        return sorted([*self.folder.glob(f"{self.stem}.jsonl"), *self.folder.glob(f"{self.stem}.rank*.jsonl")])

    def new_records(self) -> Iterator[dict[str, Any]]:
        """Every whole line of every rank's file that was not read yet. Refuses records of other settings."""
        for path in self.files():
            offset, number = self._read.get(path, (0, 0))
            with path.open("rb") as file:
                file.seek(offset)
                for line in file:
                    if not number and not self._opening.startswith(line[: len(self._opening)]):
                        raise SetupError(f"{path} is not a store of ours. Choose another `output_dir`.")
                    if not line.endswith(b"\n"):  # cut short by a kill; it will be made again
                        break
                    offset, number = self._read[path] = offset + len(line), number + 1
                    try:
                        record = json.loads(line)
                    except ValueError:
                        raise SetupError(f"{path}, line {number} is damaged. Delete that line to redo it.") from None
                    if number == 1:
                        self.form.check(path, record)
                        self._check_settings(path, record["settings"])
                    else:
                        yield record

    def clear(self) -> None:
        """A file of the user's that merely has the journal's name is left, for `new_records` to refuse."""
        for path in self.files():
            with path.open("rb") as file:
                ours = file.read(len(self._opening)) == self._opening
            if ours:
                path.unlink()

    @contextmanager
    def appending(self, rank: int) -> Iterator[Callable[[Iterable[Mapping[str, object]]], None]]:
        """Yields a function that writes records through to this rank's file."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / (f"{self.stem}.rank{rank}.jsonl" if rank else f"{self.stem}.jsonl")).open("a+b") as file:

            def write(records: Iterable[Mapping[str, object]]) -> None:
                file.writelines(json.dumps(record).encode() + b"\n" for record in records)
                file.flush()

            file.seek(0)
            whole = sum(len(line) for line in file if line.endswith(b"\n"))
            file.truncate(whole)
            if not whole:
                write([self.form.stamped({"settings": self.settings})])
            yield write

    def _check_settings(self, path: Path, stored: dict[str, object]) -> None:
        if changed := [key for key in self.settings | stored if stored.get(key) != self.settings.get(key)]:
            changes = "; ".join(f"{key} was {stored.get(key)!r} and is {self.settings.get(key)!r}" for key in changed)
            raise SetupError(
                f"{path} holds {self.stem} made with other settings: {changes}. Choose another `output_dir`, or delete "
                "them with `--overwrite_output_dir`."
            )
