"""A model or a server, as the source of a sweep's samples."""

from contextlib import suppress
from pathlib import Path

from accelerate import PartialState

from trl_coverage.core.ranks import on_first_rank
from trl_coverage.data.prompts import Prompt, has_conversations
from trl_coverage.errors import SetupError, refuse
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.prompting import in_format
from trl_coverage.sampling.saved_model import LoadingKeys, SavedModel, SavedModelSampler
from trl_coverage.sampling.spelling import hidden_tokens
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.sampling.store import Provenance, SampleStore
from trl_coverage.sampling.types import Sampler
from trl_coverage.scoring.base import Scorer
from trl_coverage.studies.defaults import with_format, with_length
from trl_coverage.studies.setup import read_prompts

from .config import DEFAULT_NUM_SAMPLES, SweepConfig
from .design import Design, default_blocks, plan
from .scoring import scorer_for
from .stores import clear_other_stores, plain_store_folder
from .types import Samples


class DrawnSource:
    def __init__(self, config: SweepConfig, index: SampleIndex) -> None:
        if config.server_url and PartialState().num_processes > 1:
            raise SetupError(
                "`server_url` needs one process. Start it without a launcher, and raise `server_concurrency`."
            )
        self.config, self.index, self.notes = config, index, list[str]()
        self.server: Sampler | None = None
        self.budget = config.num_samples or DEFAULT_NUM_SAMPLES
        with PartialState().main_process_first():
            self.prompts = read_prompts(config)

    def scorer(self) -> Scorer:
        return scorer_for(self.config, self.prompts)

    def design(self, prompts: list[Prompt], is_needed: bool) -> Design:
        blocks = self.config.num_blocks
        return plan(prompts, self.budget, default_blocks(len(prompts)) if blocks is None else blocks)

    def has_reshape(self, needs: Statistics) -> bool:
        return needs.reshape

    def samples(self, prompts: list[Prompt], design: Design | None, needs: Statistics) -> Samples:
        config, count = self.config, design.samples_per_prompt if design else self.budget
        sampler, provenance = _sampler_for(config, prompts, needs)
        self.server = sampler if config.server_url else None
        if config.overwrite_output_dir:
            on_first_rank(lambda: clear_other_stores(config))
        folder = on_first_rank(lambda: plain_store_folder(config, provenance))
        store = SampleStore(folder, provenance, self.index, needs, config.overwrite_output_dir)
        store.fill(sampler, prompts, dict.fromkeys(config.grid, count))
        return Samples(self.index, config.grid, count, needs, provenance)


def _sampler_for(config: SweepConfig, prompts: list[Prompt], statistics: Statistics) -> tuple[Sampler, Provenance]:
    name = config.model_name_or_path or ""
    if config.server_url:
        from trl_coverage.sampling.server import ServerSampler  # needs the `server` extra

        server = ServerSampler(config.server_url, name, config.server_concurrency)
        refuse(server.problems(config.grid))
        served = model_files(config, server.root)
        server.hidden = hidden_tokens(served.tokenizer).values() if served else ()
        config = with_length(with_format(config, prompts, served), prompts, served)
        identity = server.identity(None if config.overwrite_output_dir else config.folder)
        return server, Provenance(identity, config.params, config.prompt_format)
    model = SavedModel(name, config, PartialState())
    config = with_length(with_format(config, prompts, model), prompts, model)
    chat = has_conversations(in_format(prompt, config.prompt_format) for prompt in prompts)
    provenance = Provenance(model.identity(chat), config.params, config.prompt_format)
    return SavedModelSampler(model, config.batch_size, statistics), provenance


def model_files(config: SweepConfig, root: str | None = None) -> SavedModel | None:
    """A served model may have any name. One that is a folder here, or a Hub model's, has files to go by."""
    if not config.server_url:
        return SavedModel(config.model_name_or_path or "", config)
    for name in filter(None, [root, config.model_name_or_path]):
        if "/" in name or Path(name).is_dir():
            trusted = config.trust_remote_code and name == config.model_name_or_path  # not what a server names
            with suppress(SetupError):
                return SavedModel(name, LoadingKeys(trust_remote_code=trusted))
    return None
