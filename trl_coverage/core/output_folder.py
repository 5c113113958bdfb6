"""An output folder: one command at a time writes there, and it replaces and deletes only what a run wrote."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from trl_coverage.errors import SetupError, is_disk_full, refuse

from .records import Record, RecordFile
from .run_files import Entry, RunKind, recognise
from .storage import Format, quick_digest_of, replacing, write_whole
from .terminal import printable

MANIFEST_NAME, LOCK_NAME, DRAFT_NAME, ASIDE_NAME = ".trl_coverage.json", ".trl_coverage.lock", ".saving", "set_aside"


class Manifest(Record):
    files: dict[str, Entry]


MANIFEST = RecordFile(MANIFEST_NAME, Format("trl_coverage.manifest", 1), Manifest)


@dataclass(frozen=True)
class OutputFolder:
    """Files are named relative to `path`. Each is on the manifest before it is in place, so a kill orphans none."""

    path: Path
    writer: RunKind

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Blocks may nest. The system frees the lock of a process that dies."""
        is_new = not os.path.exists(self.path)
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.path).close()
                lock = FileLock(self.path.resolve() / LOCK_NAME, blocking=False, is_singleton=True)
                stack.enter_context(lock)
            except Timeout:
                raise SetupError(
                    f"`output_dir`: another command is writing to {self.path}. Wait for it, or choose another folder."
                ) from None
            except OSError as error:
                if is_disk_full(error):
                    raise
                raise SetupError(f"`output_dir`: {self.path} cannot be written to ({error.strerror}).") from None
            if lock.lock_counter == 1:
                stack.callback(_tidy, Path(lock.lock_file), is_new)
            yield

    def own(self, *patterns: str) -> list[str]:
        """The files under these names that this writer made, and that nobody has changed since."""
        entries = self._entries()
        return [name for name in self._files(patterns or entries) if self._entry_of(name, entries)]

    def foreign(self, *patterns: str) -> list[str]:
        entries = self._entries()
        return [name for name in self._files(patterns) if not self._entry_of(name, entries)]

    def refuse_clashes(self, *patterns: str, inputs: Iterable[str] = ()) -> None:
        """Before the work, with the names that it will replace or delete, and the paths that it reads."""
        read = {Path(each).expanduser().resolve() for each in inputs}
        needed = [n for n in self._files(patterns) if (self.path / n).resolve() in read]
        causes = dict.fromkeys(self.foreign(*patterns), "was not written by such a run, or was changed since")
        causes |= dict.fromkeys(needed, "is an input of this run")
        refuse(
            f"{self.path / name} {cause}, and is in the way. Move it, or choose another `output_dir`."
            for name, cause in causes.items()
        )

    def write(self, name: str, content: str | bytes) -> None:
        with self.drafting() as draft:
            write_whole(draft / name, content)

    @contextmanager
    def replacing(self, name: str) -> Iterator[BinaryIO]:
        with self.drafting() as draft, replacing(draft / name) as file:
            yield file

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """An empty folder, whose files move into place once the block has written them all."""
        draft = self.path / DRAFT_NAME
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
            self._install(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @contextmanager
    def filling(self, subfolder: str) -> Iterator[None]:
        """For a checkpoint, which is written in place. What it held before is removed or set aside."""
        self.remove(subfolder)
        self._set_aside(self._files([subfolder]))
        self._record(self._entries() | {f"{subfolder}/": Entry(self.writer)})
        yield
        entries = {name: entry for name, entry in self._entries().items() if name != f"{subfolder}/"}
        self._record(entries | dict.fromkeys(self._files([subfolder]), Entry(self.writer)))

    def remove(self, *patterns: str) -> None:
        """Delete this writer's files under these names, in that order, and the folders that this empties."""
        entries = self._entries()
        names = {name: entry for name in self._files(patterns) if (entry := self._entry_of(name, entries))}
        if not names:
            return
        self._record(entries)  # without a manifest, the files that go would no longer vouch for the others
        self._set_aside([name for name, entry in names.items() if entry.unsure])
        for name in names:
            (self.path / name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self.path / parent).rmdir()
        self._record({name: entry for name, entry in entries.items() if (self.path / name).exists()})

    def _install(self, draft: Path) -> None:
        entries, in_the_way = self._entries(), []
        names = [path.relative_to(draft).as_posix() for path in sorted(draft.rglob("*")) if path.is_file()]
        for name in names:
            digests, target = [quick_digest_of(draft / name)], self.path / name
            entry = self._entry_of(name, entries)
            if entry and (not entry.unsure or quick_digest_of(target) in digests):
                digests.append(quick_digest_of(target))  # a kill may leave either in place
            elif target.exists() or target.is_symlink():
                in_the_way.append(name)
            entries[name] = Entry(self.writer, tuple(dict.fromkeys(digests)))
        self._set_aside(in_the_way)
        self._record(entries)
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(self.path / name)

    def _set_aside(self, names: list[str]) -> None:
        """For a clash that could not be refused before the work."""
        places = (self.path / ASIDE_NAME / str(number) for number in count(1))
        place = next(each for each in places if not any((each / name).exists() for name in names))
        for name in names:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(place / name)
        if names:
            print(printable(f"Moved to {place}, since they may hold your work: {', '.join(names)}"), flush=True)

    def _entry_of(self, name: str, entries: Mapping[str, Entry]) -> Entry | None:
        path, entry = self.path / name, entries.get(name) or entries.get(f"{name.partition('/')[0]}/")
        if entry is None or entry.writer != self.writer or path.is_symlink() or not path.is_file():
            return None
        return entry if not entry.digests or quick_digest_of(path) in entry.digests else None

    def _files(self, patterns: Iterable[str]) -> list[str]:
        def within(path: Path) -> list[Path]:
            is_folder = path.is_dir() and not path.is_symlink()
            return [file for each in sorted(path.iterdir()) for file in within(each)] if is_folder else [path]

        found = (file for pattern in patterns for path in sorted(self.path.glob(pattern)) for file in within(path))
        return list(dict.fromkeys(file.relative_to(self.path).as_posix() for file in found))

    def _entries(self) -> dict[str, Entry]:
        if manifest := MANIFEST.read(self.path / MANIFEST_NAME):
            return manifest.files
        return {path.relative_to(self.path).as_posix(): entry for path, entry in recognise(self.path)}

    def _record(self, entries: dict[str, Entry]) -> None:
        MANIFEST.write(self.path, Manifest(files=entries))


def _tidy(lock: Path, folder_is_new: bool) -> None:
    """While the lock is still held. A command that wrote nothing leaves nothing."""
    with suppress(OSError):
        lock.unlink()
        if folder_is_new:
            lock.parent.rmdir()
