"""Samples grouped by prompt and temperature, in a temporary database so that memory does not grow with their number."""

import errno
import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .replies import is_broken_off

UNKNOWN_TEMPERATURE = -1.0  # of samples that were saved without one
_KEPT = ("text", "token_ids", "logprob", "finish_reason", "correct", "statistics", "rating")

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


class SampleIndex:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # on disk, and deleted when closed
        self._db.execute("CREATE TABLE samples (prompt, temperature, n, record, UNIQUE (prompt, temperature, n))")
        self._db.create_function("shuffled", 1, _digest)

    def add(self, records: Iterable[Mapping[str, Any]], replace: bool = False) -> None:
        """Each record has `prompt_id`, `temperature` and `sample_index`. By default the first of its kind stays."""
        rows = (
            (r["prompt_id"], r["temperature"], r["sample_index"], _kept(r))
            for r in records
            if not is_broken_off(r.get("finish_reason", "unsaid"))
        )
        with self._writing():
            self._db.executemany(
                f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO samples VALUES (?, ?, ?, ?)", rows
            )

    def add_in_any_order(self, records: Iterable[Mapping[str, Any]]) -> str | None:
        """Numbers them from 0: by `sample_index` where they have one, and else by a shuffle of their texts.

        Records that are `stored` come from a store of ours, where a number names one sample. Returns a prompt for
        which it names two.
        """
        rows = (
            (
                *(r["prompt_id"], r["temperature"], r.get("sample_index"), r["stored"]),
                *(
                    len(measured := r.get("statistics", {})),
                    measured.get("reshape_top_k"),
                    _digest(r["text"]),
                    _kept(r),
                ),
            )
            for r in records
        )
        with self._writing():
            self._db.execute("CREATE TABLE loose (prompt, temperature, given, stored, measured, top_k, text, record)")
            self._db.executemany("INSERT INTO loose VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            clash = self._db.execute(_CLASHING).fetchone()
            for statement in (_REDRAWN, _NUMBERED, "DROP TABLE loose"):
                self._db.execute(statement)
        return clash and clash[0]

    def counts(self) -> dict[tuple[str, float], int]:
        """By prompt and temperature, sorted."""
        rows = self._db.execute("SELECT prompt, temperature, count(*) FROM samples GROUP BY 1, 2 ORDER BY 1, 2")
        return {(prompt_id, temperature): count for prompt_id, temperature, count in rows}

    def missing(self, prompt_id: str, temperature: float, count: int) -> list[int]:
        """Which of the first `count` samples are not here."""
        have = {n for (n,) in self._select("n", prompt_id, temperature, 0, count)}
        return [n for n in range(count) if n not in have]

    def read(self, prompt_id: str, temperature: float, start: int, end: int) -> list[dict[str, Any]]:
        return [json.loads(record) for (record,) in self._select("record", prompt_id, temperature, start, end)]

    def close(self) -> None:
        self._db.close()

    def _select(self, column: str, *where: Any) -> sqlite3.Cursor:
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


def _kept(record: Mapping[str, Any]) -> str:
    return json.dumps({key: record[key] for key in _KEPT if key in record})


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()
