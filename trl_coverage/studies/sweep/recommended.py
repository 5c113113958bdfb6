"""The record from which `export` rebuilds the model that a sweep recommends."""

from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from trl_coverage.core.records import Record, RecordFile
from trl_coverage.core.start_model import StartModel
from trl_coverage.core.storage import Format
from trl_coverage.sampling.saved_model import SavedModel
from trl_coverage.sampling.store import Provenance

from .config import SweepConfig
from .settings import Settings


class RecommendedModel(Record):
    settings: Settings
    start: StartModel | None  # of a blend
    drawn: dict[str, Any]  # the header of its samples' store
    keys: dict[str, Any]  # the sweep's, where they are not the default, with the model's folder in full
    directory: str  # from which the other paths among them count

    @classmethod
    def of(cls, config: SweepConfig, settings: Settings, start: SavedModel | None, drawn: Provenance) -> Self:
        named = StartModel(name=StartModel.full_name(start.name), revision=start.keys.model_revision) if start else None
        given = {f.name: value for f in fields(config) if (value := getattr(config, f.name)) != f.default}
        given["model_name_or_path"] = StartModel.full_name(config.model_name_or_path or "")
        keys, header = (_AS_JSON.dump_python(each, mode="json", fallback=str) for each in (given, drawn.header()))
        return cls(settings=settings, start=named, drawn=header, keys=keys, directory=str(Path.cwd()))


_AS_JSON = TypeAdapter(dict[str, Any])
RECOMMENDED_FILE = RecordFile("recommended_model.json", Format("trl_coverage.recommended_model", 1), RecommendedModel)
