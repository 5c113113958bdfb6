"""Reading the file that the real W&B client writes offline."""

import json
import struct

import wandb
from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
FULL, LAST = 1, 4


def records(path):
    data, at, pending = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (FULL, LAST):
            yield Record.FromString(pending)
            pending = b""


class OfflineRun:
    def __init__(self, path):
        self.files = path.parent / "files"
        everything = list(records(path))
        run = next(record.run for record in everything if record.HasField("run"))
        self.id, self.group, self.project = run.run_id, run.run_group, run.project
        self.config, self.summary = (
            {
                item.key or ".".join(item.nested_key): json.loads(item.value_json)
                for record in everything
                for item in getattr(record, kind).update
            }
            for kind in ("config", "summary")
        )
        self.alerts = [record.alert for record in everything if record.HasField("alert")]
        self.history = [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for record in everything
            if record.HasField("history")
        ]

    def series(self, key):
        return {row["train/global_step"]: row[key] for row in self.history if key in row}

    def table(self, key):
        """The latest table logged under `key`, as a list of dicts."""
        path = next(row[f"{key}.path"] for row in reversed(self.history) if f"{key}.path" in row)
        table = json.loads((self.files / path).read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def offline_runs(folder):
    if wandb.run is None:
        wandb.teardown()  # until its service ends, an older release may not have written everything
    return [OfflineRun(path) for path in sorted(folder.glob("offline-run-*/*.wandb"))]
