"""Samples grouped by prompt and temperature, in a temporary database so that memory does not grow with their number."""

import errno
import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .types import Sample

# A store holds a sample twice if it was drawn again, for more statistics or beside a copy of its file.
_REDRAWN = """
DELETE FROM loose WHERE rowid IN (
    SELECT id FROM (
        SELECT rowid AS id, row_number() OVER (
            PARTITION BY prompt, temperature, given
            ORDER BY measured DESC, top_k, record
        ) AS n FROM loose WHERE stored
    ) WHERE n > 1
)"""
_CLASHING = """
SELECT prompt FROM loose WHERE stored GROUP BY prompt, temperature, given, measured, top_k
HAVING min(text) != max(text) LIMIT 1
"""
# Each copy of a text gets a place of its own in the shuffle, or copies would land in one block.
_NUMBERED = """
INSERT INTO samples
SELECT prompt, temperature, row_number() OVER (
    PARTITION BY prompt, temperature ORDER BY given, shuffled(prompt || temperature || hex(text) || copy)
) - 1, record
FROM (SELECT *, row_number() OVER (PARTITION BY prompt, temperature, text ORDER BY given, record) AS copy FROM loose)
"""


class LooseSample(NamedTuple):
    prompt_id: str
    sample: Sample
    number: float | None  # as its file gives it
    stored: bool  # from a store of ours, where a number names one sample


class SampleIndex:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # on disk, and deleted when closed
        self._db.execute("CREATE TABLE samples (prompt, temperature, n, record, UNIQUE (prompt, temperature, n))")
        self._db.create_function("shuffled", 1, _digest)

    def add(self, samples: Iterable[tuple[str, Sample]], replace: bool = False) -> None:
        """Each comes with its prompt's id. By default the first of its kind stays."""
        rows = ((prompt_id, each.temperature, each.sample_index, _packed(each)) for prompt_id, each in samples)
        conflict = "REPLACE" if replace else "IGNORE"
        with self._writing():
            self._db.executemany(f"INSERT OR {conflict} INTO samples VALUES (?, ?, ?, ?)", rows)

    def add_in_any_order(self, samples: Iterable[LooseSample]) -> str | None:
        """Numbers them from 0: by the numbers that they have, and else by a shuffle of their texts.

        Returns a prompt for which a store's number names two samples.
        """
        with self._writing():
            self._db.execute("CREATE TABLE loose (prompt, temperature, given, stored, measured, top_k, text, record)")
            self._db.executemany("INSERT INTO loose VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(_loose_row, samples))
            clash = self._db.execute(_CLASHING).fetchone()
            for statement in (_REDRAWN, _NUMBERED, "DROP TABLE loose"):
                self._db.execute(statement)
        return clash and clash[0]

    def counts(self) -> dict[tuple[str, float], int]:
        """By prompt and temperature, sorted."""
        rows = self._db.execute("SELECT prompt, temperature, count(*) FROM samples GROUP BY 1, 2 ORDER BY 1, 2")
        return {(prompt_id, temperature): count for prompt_id, temperature, count in rows}

    def missing(self, prompt_id: str, temperature: float, wanted: range) -> Sequence[int]:
        have = {n for (n,) in self._select("n", prompt_id, temperature, wanted.start, wanted.stop)}
        return [n for n in wanted if n not in have] if have else wanted

    def read(self, prompt_id: str, temperature: float, start: int, end: int) -> list[Sample]:
        rows = dict(self._select("n, record", prompt_id, temperature, start, end))
        records = zip(rows, json.loads(f"[{','.join(rows.values())}]"), strict=True)  # in one call, which is faster
        return [Sample(temperature=temperature, sample_index=n, **record) for n, record in records]

    def close(self) -> None:
        self._db.close()

    def _select(self, column: str, *where: str | float) -> sqlite3.Cursor:
        query = f"SELECT {column} FROM samples WHERE prompt = ? AND temperature = ? AND n >= ? AND n < ? ORDER BY n"
        return self._db.execute(query, where)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
            self._db.commit()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
                raise
            raise OSError(errno.ENOSPC, f"A temporary file could not be written, in TMPDIR ({error})") from error


def _loose_row(loose: LooseSample) -> tuple[object, ...]:
    prompt_id, sample, number, stored = loose
    measured, top_k = len(sample.statistics), sample.statistics.get("reshape_top_k")
    return prompt_id, sample.temperature, number, stored, measured, top_k, _digest(sample.text), _packed(sample)


def _packed(sample: Sample) -> str:
    return json.dumps(sample.contents())


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()
