"""Samples of the model that the swept one started from, for the same prompts in the same format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from accelerate import PartialState
from accelerate.utils import release_memory

from trl_coverage.core.start_model import StartModel, start_of
from trl_coverage.data.prompts import Prompt, fingerprint, has_conversations
from trl_coverage.errors import SetupError, as_setup_error
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.prompting import in_format
from trl_coverage.sampling.saved_model import SavedModel, SavedModelSampler
from trl_coverage.sampling.statistics import NO_STATISTICS
from trl_coverage.sampling.store import Provenance, SampleStore
from trl_coverage.sampling.turns import turn_end

from .config import NO_BASELINE, SweepConfig
from .drawn import model_files
from .types import Baseline, Samples


@contextmanager
def unless_it_fails(config: SweepConfig, notes: list[str]) -> Iterator[None]:
    """A baseline that the user did not name stops nothing. It may have been deleted since, or be out of reach."""
    try:
        with as_setup_error():
            yield
    except SetupError as error:
        if config.baseline_model:
            raise
        notes.append(f"There is no baseline: set `baseline_model`. {str(error).splitlines()[0]}")


def find_start(config: SweepConfig) -> StartModel | None:
    if config.baseline_model:
        return None if config.baseline_model == NO_BASELINE else StartModel(name=config.baseline_model)
    if config.samples_file or config.server_url:
        return None
    name = config.model_name_or_path or ""
    start = start_of(name, config.model_revision)
    return start if start and Path(start.name).resolve() != Path(name).resolve() else None


def find_baseline(config: SweepConfig) -> SavedModel | None:
    start = find_start(config)
    return SavedModel(start.name, replace(config, model_revision=start.revision), PartialState()) if start else None


def draw_baseline(
    model: SavedModel, config: SweepConfig, prompts: list[Prompt], swept: Samples, index: SampleIndex
) -> Baseline:
    """At one temperature, where the swept model is most as it was trained."""
    assert swept.provenance is not None
    temperature = swept.temperatures[swept.as_trained]
    params, prompt_format = swept.provenance.params, swept.provenance.prompt_format
    chat = has_conversations(in_format(prompt, prompt_format) for prompt in prompts)
    tuned = model_files(config) if chat else None
    if tuned and tuned.tokenizer.chat_template != model.tokenizer.chat_template:
        model.tokenizer.chat_template = tuned.tokenizer.chat_template
        ends = (tuned.tokenizer.decode([token]) for token in turn_end(tuned.tokenizer).tokens)
        params = replace(params, stop=(*params.stop, *ends))  # it may have no token for them, and spell them
    if chat and not model.tokenizer.chat_template:
        raise SetupError(f"{model.name} has no chat template, and that of the served model is not here to lend it.")
    provenance = Provenance(model.identity(chat), params, prompt_format)
    folder = config.folder / "baseline" / fingerprint([provenance.header(), model.tokenizer.chat_template])[:8]
    release_memory()
    store = SampleStore(folder, provenance, index, overwrite=config.overwrite_output_dir)
    store.fill(SavedModelSampler(model, config.batch_size), prompts, {temperature: swept.count})
    vars(model).pop("loaded", None)
    return Baseline(model.name, Samples(index, [temperature], swept.count, NO_STATISTICS, provenance))
