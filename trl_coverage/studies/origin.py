"""Which model, data and versions a result came from."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from trl_coverage.core.records import Record
from trl_coverage.core.secrets import public_settings, redacted, without_tokens
from trl_coverage.data.sources import name_of

from .config import StudyConfig

PACKAGES = ("trl-coverage", "trl", "transformers", "peft", "torch")
_AS_JSON = TypeAdapter(dict[str, Any])


class Origin(Record):
    model: str
    data: str
    versions: dict[str, str]
    keys: dict[str, Any] | None = None  # of a study that a command can repeat, where they are not the default

    @classmethod
    def of_study(cls, config: StudyConfig) -> Self:
        given = {each.name: value for each in fields(config) if (value := getattr(config, each.name)) != each.default}
        given = {name: value for name, value in given.items() if not name.endswith("output_dir")}  # folders move
        origin = cls.of_keys(given)
        if not any(map(callable, given.values())):
            origin.keys = without_tokens(public_settings(_AS_JSON.dump_python(given, mode="json", fallback=str)))
        return origin

    @classmethod
    def of_several(cls, recipes: Sequence[Mapping[str, Any]]) -> Self:
        every = [*map(cls.of_keys, recipes)]
        model, data = ("; ".join(dict.fromkeys(getattr(each, name) for each in every)) for name in ("model", "data"))
        return cls(model=model, data=data, versions=every[0].versions)

    @classmethod
    def of_keys(cls, keys: Mapping[str, Any], versions: Mapping[str, str] | None = None) -> Self:
        """By default with the versions that are installed."""
        model = str(keys.get("model_name_or_path") or "")
        if revision := keys.get("model_revision"):
            model += f" at {revision}"
        if server := keys.get("server_url"):
            model += f", served at {server}"
        sources = (keys.get(name) for name in ("samples_file", "train_file", "dataset_name", "eval_file"))
        data = ", ".join(name_of(each) for source in filter(None, sources) for each in _sets(source))
        if versions is None:
            versions = {name: version(name) for name in PACKAGES} | {"python": platform.python_version()}
        return cls(model=redacted(model), data=redacted(data), versions=dict(versions))


def _sets(source: str | Path | list[str] | dict[str, Any]) -> list[Any]:
    return [*source.values()] if isinstance(source, dict) else [source]
