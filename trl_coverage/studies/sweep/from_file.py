"""A sweep over samples that were made elsewhere."""

from dataclasses import replace
from typing import Any

from accelerate import PartialState

from ...data.prompts import Prompt, at_most
from ...errors import SetupError
from ...reporting.results import SWEEP, SWEEP_FILE
from ...sampling.index import SampleIndex
from ...scoring.base import Scorer
from ...scoring.verified import VerifierScorer
from ..setup import read_prompts
from .analysis import analyse
from .config import SweepConfig
from .design import Design, default_blocks, plan
from .incoherence import add_incoherence
from .measuring import add_features
from .samples_file import Contents, index_samples_file
from .scorers import scorer_for, unscored


def sweep_file(config: SweepConfig, index: SampleIndex, ranks: PartialState) -> dict[str, Any]:
    earlier = SWEEP.read(config.folder / SWEEP_FILE)
    if earlier and earlier["source"] != config.source and not config.overwrite_output_dir:
        raise SetupError(
            f"{config.folder} holds a finished sweep of {earlier['source']}. Choose another `output_dir`, or replace "
            "it with `--overwrite_output_dir`."
        )
    contents = index_samples_file(config, index)
    prompts, total = list(contents.prompts.values()), contents.counts.total()
    if config.eval_file or config.dataset_name:
        known = {prompt.id: prompt for prompt in read_prompts(config)}
        if stranger := next((prompt for prompt in prompts if prompt.id not in known), None):
            raise SetupError(f"{stranger.where}: its prompt is not in {config.eval_file or config.dataset_name}.")
        prompts = [known[prompt.id] for prompt in prompts]
    reshape = config.reshape is not False and bool(config.model_name_or_path or contents.reshaped)
    if (config.reshape or config.rating_column) and not reshape:
        raise SetupError("The reshape features need logits. Set `model_name_or_path`, to read these texts with it.")
    scorer: Scorer | None
    if contents.graded and config.verifier is None and config.scoring in (None, "verifier"):
        if contents.graded < total:
            raise SetupError(f"Only {contents.graded} of the {total} samples in {config.samples_file} have `correct`.")
        scorer = VerifierScorer(None, config.verifier_threshold)
    else:
        scorer = scorer_for(config, prompts, can_go_without=reshape)
    prompts = (scorer.usable if scorer else at_most)(prompts, config.num_prompts)
    temperatures = sorted(config.temperatures or {temperature for _, temperature in contents.counts})

    result = _analyse_file(scorer, contents, prompts, temperatures, index, config) if scorer else unscored(prompts)
    if config.model_name_or_path:
        add_features(config, contents, prompts, index, ranks)
    if reshape:
        add_incoherence(result, prompts, temperatures, config.num_samples or total, index)
    return result


def _analyse_file(
    scorer: Scorer,
    contents: Contents,
    prompts: list[Prompt],
    temperatures: list[float],
    index: SampleIndex,
    config: SweepConfig,
) -> dict[str, Any]:
    design, total = _design_for(contents, prompts, temperatures, config), contents.counts.total()
    result = analyse(scorer, design, temperatures, index, config)
    if unused := total - len(prompts) * len(temperatures) * design.samples_per_prompt:
        result["notes"].append(
            f"{unused} of {total} samples are unused: a prompt counts with {design.samples_per_prompt} at each T."
        )
    result["notes"].append(
        "The samples were made elsewhere, so the generation config holds only the temperature. It assumes that no "
        "top-k, top-p or penalty was used. Add your end tokens and length limit."
    )
    return result


def _design_for(contents: Contents, prompts: list[Prompt], temperatures: list[float], config: SweepConfig) -> Design:
    """Blocks where the prompts are few and the file has the samples for them."""
    have, at, poorest = min(
        ((contents.counts[prompt.id, t], t, prompt) for prompt in prompts for t in temperatures),
        key=lambda cell: cell[0],
    )
    blocks = config.num_blocks
    if blocks is None:
        blocks = default_blocks(len(prompts))
        if len(prompts) > 1 and have < 2 * blocks * (config.num_samples or have):
            blocks = 0
    design = plan(prompts, 1, blocks)
    design = replace(design, budget=config.num_samples or max(have // design.samples_per_prompt, 1))
    if have < design.samples_per_prompt:
        raise SetupError(
            f"{poorest.where}: this prompt has {have} samples at temperature {at:g}, and "
            f"{design.samples_per_prompt} are needed of every prompt at every temperature."
        )
    return design
