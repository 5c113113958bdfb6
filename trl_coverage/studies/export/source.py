"""Which model to export: the one that a sweep recommends, or a run's own."""

from dataclasses import dataclass, replace
from pathlib import Path

from trl_coverage.core.start_model import StartModel
from trl_coverage.errors import SetupError
from trl_coverage.sampling.saved_model import LoadingKeys, SavedModel
from trl_coverage.sampling.store import Provenance, stored_in
from trl_coverage.sampling.types import ModelIdentity
from trl_coverage.sampling.variants import Variant, VariedModel
from trl_coverage.studies.sweep.recommended import RECOMMENDED_FILE, RecommendedModel
from trl_coverage.studies.sweep.settings import Settings
from trl_coverage.studies.sweep.types import SWEEP_FILE, SweepResult


@dataclass(frozen=True)
class Swept:
    result: SweepResult
    record: RecommendedModel
    drawn: Provenance


@dataclass(frozen=True)
class Source:
    model: VariedModel
    swept: Swept | None  # None for a training run

    @property
    def folders(self) -> list[Path]:
        """Those that it reads."""
        models = [each for each in (self.model.run, self.model.start) if each]
        names = [self.model.variant.checkpoint or "", *(name for each in models for name in (each.name, each.base))]
        return [Path(name) for name in names if name and Path(name).is_dir()]


def read_source(name: str, trust_remote_code: bool) -> Source:
    folder = Path(name)
    result = SWEEP_FILE.read(folder / SWEEP_FILE.name)
    if result is None:
        if stored_in(folder):
            raise SetupError(f"The sweep in {folder} is not finished. Run it again, and it carries on.")
        run = SavedModel(name, LoadingKeys(dtype="auto", trust_remote_code=trust_remote_code))
        return Source(VariedModel(run, Variant(), None), None)

    if result.recommended_settings is None and result.recommended_temperature is None:
        raise SetupError(f"The sweep in {folder} recommends nothing: see its notes. To merge a run, give its folder.")
    record = RECOMMENDED_FILE.read(folder / RECOMMENDED_FILE.name) or _from_the_store(folder, result)
    drawn = Provenance.in_header(record.drawn)
    assert drawn is not None and isinstance(drawn.identity, ModelIdentity)
    revision = record.keys.get("model_revision")
    keys = LoadingKeys(
        dtype=drawn.identity.dtype, load_in_4bit=drawn.identity.load_in_4bit, trust_remote_code=trust_remote_code
    )
    run = SavedModel(str(record.keys["model_name_or_path"]), replace(keys, model_revision=revision))
    start = SavedModel(record.start.name, replace(keys, model_revision=record.start.revision)) if record.start else None
    model = VariedModel(run, record.settings.variant, start)
    _check_unchanged(model, drawn.identity, folder)
    return Source(model, Swept(result, record, drawn))


def _from_the_store(folder: Path, result: SweepResult) -> RecommendedModel:
    """A sweep of release 0.1.0 has no record of its model but its name and its store's header."""
    stored = stored_in(folder)
    if not (
        stored and isinstance(stored.provenance.identity, ModelIdentity) and result.recommended_temperature is not None
    ):
        raise SetupError(
            f"The sweep in {folder} did not sample from weights on this machine, so there are none to export. Its "
            "generation_config.json holds the settings."
        )
    settings = Settings.of(result.recommended_temperature, stored.provenance.params)
    keys = {"model_name_or_path": StartModel.full_name(result.source or "")}
    return RecommendedModel(settings=settings, start=None, drawn=stored.provenance.header(), keys=keys, directory=".")


def _check_unchanged(model: VariedModel, measured: ModelIdentity, folder: Path) -> None:
    checkpoint = model.variant.checkpoint
    if checkpoint and not Path(checkpoint).is_dir():
        raise SetupError(f"The sweep in {folder} recommends {checkpoint}, which is gone.")
    if replace(model.identity(chat=False), end_tokens=measured.end_tokens) != measured:
        raise SetupError(
            f"The weights of {checkpoint or model.run.name} are not those that {folder} measured. Sweep again."
        )
