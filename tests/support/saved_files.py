"""Tables as people save them, and what is read from them."""

import csv
import gzip
import io
from pathlib import Path

from trl_coverage.data.columns import preference_columns, sft_columns
from trl_coverage.data.hub import PLACE

SFT, DPO = sft_columns({}, "text"), preference_columns({}, ())
TEXTS = ["007", "NA", "null", "1.50", "2020-01-01", "é, ;\n"]


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


SAVED = {
    "windows": lambda rows: "\ufeff" + table(rows).replace("\n", "\r\n"),
    "old mac": lambda rows: table(rows).replace("\n", "\r"),
    "gaps": lambda rows: "\n" + table([[""] * 2, rows[0], [""] * len(rows[0]), [], *rows[1:], [" "] * 2]),
    "semicolons": lambda rows: table(rows, ";"),
    "tabs": lambda rows: table(rows, "\t"),
    "headers": lambda rows: table([[f" {name.replace('_', ' ').title()}" for name in rows[0]], *rows[1:]], ";"),
    "extra columns": lambda rows: table([[n or "", *row, "note"] for n, row in enumerate(rows)]),
    "gzip": lambda rows: gzip.compress(table(rows).encode()),
}


def save(stem, content):
    path = Path(f"{stem}.gz" if isinstance(content, bytes) else stem)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def listed(rows):
    return [{key: value for key, value in row.items() if key != PLACE} for row in rows]
