"""Samples grouped by prompt and temperature, in a temporary database so that memory does not grow with their number."""

import errno
import json
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any

UNKNOWN_TEMPERATURE = -1.0  # of samples that were saved without one
_KEPT = ("text", "token_ids", "logprob", "finish_reason", "correct", "statistics", "rating")


class SampleIndex:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # on disk, and deleted when closed
        self._db.execute("CREATE TABLE samples (prompt, temperature, n, record, UNIQUE (prompt, temperature, n))")

    def add(self, records: Iterable[Mapping[str, Any]], replace: bool = False) -> None:
        """Each record has `prompt_id`, `temperature` and `sample_index`. By default the first of its kind stays."""
        rows = (
            (r["prompt_id"], r["temperature"], r["sample_index"], json.dumps({k: r[k] for k in _KEPT if k in r}))
            for r in records
        )
        insert = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO samples VALUES (?, ?, ?, ?)"
        try:
            self._db.executemany(insert, rows)
            self._db.commit()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
                raise
            raise OSError(errno.ENOSPC, f"A temporary file could not be written, in TMPDIR ({error})") from error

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
