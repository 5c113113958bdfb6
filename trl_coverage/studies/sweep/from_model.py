"""A sweep that draws its own samples, from a model or a server."""

from pathlib import Path
from typing import Any

from accelerate import PartialState

from ...data.prompts import at_most, has_conversations
from ...errors import SetupError
from ...sampling.index import SampleIndex
from ...sampling.prompting import in_format
from ...sampling.statistics import Statistics
from ...scoring.verified import VerifierScorer
from ..defaults import with_format, with_length
from ..drawing import Drawing, Source
from ..model_files import ModelFiles
from ..setup import read_prompts
from ..subject import Subject
from .analysis import analyse
from .config import DEFAULT_NUM_SAMPLES, DEFAULT_TEMPERATURES, SweepConfig
from .design import default_blocks, plan
from .incoherence import add_incoherence
from .scorers import scorer_for, unscored
from .server import Server


def sweep_model(
    config: SweepConfig, index: SampleIndex, ranks: PartialState
) -> tuple[dict[str, Any], list[int]] | None:
    """On the first rank, the result and the model's end tokens."""
    if config.server_url and ranks.num_processes > 1:
        raise SetupError("`server_url` needs one process. Start it without a launcher, and raise `server_concurrency`.")
    with ranks.main_process_first():
        prompts = read_prompts(config)
    scorer = scorer_for(config, prompts, can_go_without=True)
    prompts = (scorer.usable if scorer else at_most)(prompts, config.num_prompts)
    temperatures = sorted(map(float, config.temperatures or DEFAULT_TEMPERATURES))
    budget = config.num_samples or DEFAULT_NUM_SAMPLES
    blocks = default_blocks(len(prompts)) if config.num_blocks is None else config.num_blocks
    design = plan(prompts, budget, blocks) if scorer else None
    count = design.samples_per_prompt if design else budget

    reshape = bool(config.reshape or config.reshape_top_k) or scorer is None
    if reshape and config.server_url:
        raise SetupError(
            f"{prompts[0].where}: there are no references and no verifier. The incoherence signal, which does without "
            "them, is unavailable with `server_url`: it needs the logits."
        )
    statistics = Statistics(reshape, config.reshape_top_k, config.slopes == "score", isinstance(scorer, VerifierScorer))
    files = _files_of(config)
    config = with_length(with_format(config, prompts, files), prompts, files)
    chat = has_conversations(in_format(prompt, config.prompt_format) for prompt in prompts)
    source: Source = Server(config) if config.server_url else Subject(config, chat, ranks, statistics)
    Drawing(config, source, index, ranks).fill(prompts, dict.fromkeys(temperatures, count))
    if not ranks.is_main_process:
        return None
    result = analyse(scorer, design, temperatures, index, config) if scorer and design else unscored(prompts)
    if reshape:
        add_incoherence(result, prompts, temperatures, count, index)
    return result, source.end_tokens


def _files_of(config: SweepConfig) -> ModelFiles | None:
    """A served model may have any name. One that is a folder or a Hub model's has files to go by."""
    name = config.model_name_or_path or ""
    if config.server_url and "/" not in name and not Path(name).is_dir():
        return None
    try:
        return ModelFiles(name, config.model_revision, config.trust_remote_code)
    except SetupError:
        if config.server_url:
            return None
        raise
