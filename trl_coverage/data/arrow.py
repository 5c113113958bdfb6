"""Rows out of Arrow and back into it, unchanged. `datasets` rounds the numbers in JSON, and Arrow fills in None."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
from datasets import Json
from datasets.features.features import register_feature
from pydantic import JsonValue

from .types import Row

ROWS_AT_ONCE = 1000
_FOR_THE_TEMPLATE = {"role", "from", "tools", "functions", "chat_template_kwargs"}


@dataclass
class ExactJson(Json):
    """An object stored as JSON text, and read by Python's own parser."""

    _type: str = field(default="ExactJson", init=False, repr=False)

    def decode_example(self, example_data: str | None, token_per_repo_id: object = None) -> JsonValue:
        value = None if example_data is None else json.loads(example_data)
        return json.loads(value) if isinstance(value, str) else value  # `datasets` quotes what it cannot parse


with warnings.catch_warnings(action="ignore"):  # that registering is experimental
    register_feature(ExactJson, "ExactJson")


def rows_in_table(table: pa.Table | pa.RecordBatch) -> list[Row]:
    nested = nested_types(table.schema)
    return [as_typed(row, nested) for row in table.to_pylist()] if nested else table.to_pylist()


def nested_types(schema: pa.Schema) -> dict[str, pa.DataType]:
    """The columns that hold objects."""

    def holds_objects(kind: pa.DataType) -> bool:
        if hasattr(kind, "value_type"):
            return holds_objects(kind.value_type)
        return isinstance(kind, pa.JsonType | pa.StructType)

    return {column.name: column.type for column in schema if holds_objects(column.type)}


def as_typed(row: Row, nested: Mapping[str, pa.DataType]) -> Row:
    """The row with its JSON parsed, and without the None that Arrow put into turns and tools."""
    mended = {name: _as_typed(row[name], kind, name in _FOR_THE_TEMPLATE) for name, kind in nested.items()}
    return {**row, **mended}


def _as_typed(value: JsonValue, kind: pa.DataType, sparse: bool) -> JsonValue:
    if isinstance(kind, pa.JsonType):
        return json.loads(value) if isinstance(value, str) else value
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_typed(item, kind.value_type, sparse) for item in value]
    if isinstance(value, dict) and isinstance(kind, pa.StructType):
        sparse = sparse or not _FOR_THE_TEMPLATE.isdisjoint(value)
        kept = (key for key, item in value.items() if item is not None or not sparse or key == "content")
        return {key: _as_typed(value[key], kind.field(key).type, sparse) for key in kept}
    return value
