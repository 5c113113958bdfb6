"""The model that a training run started from."""

from pathlib import Path
from typing import Self

import yaml

from trl_coverage.errors import SetupError

from .models import saved_adapter
from .records import Record, RecordFile
from .storage import Format, quick_digest_of

START_FILE, RECIPE_NAME = "start_model.json", "resolved_recipe.yaml"


class StartModel(Record):
    name: str
    revision: str | None = None
    weights: list[str] = []  # noqa: RUF012  # digests, of a folder that may be written to again

    @classmethod
    def named(cls, name: str, revision: str | None) -> Self:
        return cls(name=cls.full_name(name), revision=revision, weights=_digests(Path(name)))

    @staticmethod
    def full_name(name: str) -> str:
        return str(Path(name).resolve()) if Path(name).is_dir() else name


START_RECORD = RecordFile(START_FILE, Format("trl_coverage.start_model", 1), StartModel)


def start_of(name: str, revision: str | None) -> StartModel | None:
    """As our run recorded it, or else the adapter that DPO kept as its reference, or else an adapter's base."""
    folder = Path(name)
    run = folder.parent if folder.name.startswith("checkpoint-") else folder
    if recorded := START_RECORD.read_beside(name, revision):
        if recorded.weights and recorded.weights != _digests(Path(recorded.name)):
            raise SetupError(f"{recorded.name} no longer holds the weights that this run started from.")
        return recorded
    if (run / RECIPE_NAME).is_file():  # all that a run of release 0.1.0 has
        recipe = yaml.safe_load((run / RECIPE_NAME).read_bytes())
        return StartModel(name=recipe["model_name_or_path"], revision=recipe.get("model_revision"))
    if (folder / "ref/adapter_config.json").is_file():
        return StartModel(name=str(folder / "ref"))
    adapter = saved_adapter(name, revision)
    return adapter and StartModel(name=adapter.base_model_name_or_path, revision=adapter.revision)


def _digests(folder: Path) -> list[str]:
    return [quick_digest_of(path) for path in sorted(folder.glob("*.safetensors"))]
