"""The temperature sweep: get samples, score them, and write the result."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from accelerate import PartialState
from transformers import GenerationConfig

from ..data.prompts import Prompt, at_most, has_conversations
from ..errors import SetupError, as_setup_error, refuse
from ..reporting.results import SWEEP, SWEEP_FILE
from ..sampling.index import SampleIndex
from ..sampling.settings import Decoding
from ..sampling.statistics import Statistics
from ..scoring.base import Scorer
from ..scoring.choose import choose_scorer, has_references
from ..scoring.verified import VerifierScorer
from .analysis import analyse
from .design import Design, default_blocks, plan
from .drawing import Drawing, Source
from .incoherence import study_incoherence
from .measuring import add_features
from .samples_file import Contents, index_samples_file
from .server import Server
from .serving import generation_settings, vllm_call
from .setup import join_ranks, read_prompts
from .subject import Subject
from .sweep_config import DEFAULT_NUM_SAMPLES, DEFAULT_TEMPERATURES, SweepConfig


def run_sweep(config: SweepConfig) -> dict[str, Any] | None:
    """Writes `sweep.json` and returns its contents, on the first rank. The others only sample."""
    refuse(config.problems())
    with as_setup_error():
        config.folder.mkdir(parents=True, exist_ok=True)
    ranks = join_ranks()
    with closing(SampleIndex()) as index:
        if config.samples_file:
            return _score_samples_file(config, index, ranks) if ranks.is_main_process else None
        return _sample_and_score(config, index, ranks)


def _sample_and_score(config: SweepConfig, index: SampleIndex, ranks: PartialState) -> dict[str, Any] | None:
    if config.server_url and ranks.num_processes > 1:
        raise SetupError("`server_url` needs one process. Start it without a launcher, and raise `server_concurrency`.")
    with ranks.main_process_first():
        prompts = read_prompts(config)
    scorer = _scorer(config, prompts, can_go_without=True)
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
    source: Source = (
        Server(config) if config.server_url else Subject(config, has_conversations(prompts), ranks, statistics)
    )
    Drawing(config, source, index, ranks).fill(prompts, dict.fromkeys(temperatures, count))
    if not ranks.is_main_process:
        return None
    result = analyse(scorer, design, temperatures, index, config) if scorer and design else _unscored(prompts)
    if reshape:
        _add_incoherence(result, prompts, temperatures, count, index)
    return _finish(config, result, config.decoding, source.end_tokens)


def _score_samples_file(config: SweepConfig, index: SampleIndex, ranks: PartialState) -> dict[str, Any]:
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
        scorer = _scorer(config, prompts, can_go_without=reshape)
    prompts = (scorer.usable if scorer else at_most)(prompts, config.num_prompts)
    temperatures = sorted(config.temperatures or {temperature for _, temperature in contents.counts})

    result = _analyse_file(scorer, contents, prompts, temperatures, index, config) if scorer else _unscored(prompts)
    if config.model_name_or_path:
        add_features(config, contents, prompts, index, ranks)
    if reshape:
        _add_incoherence(result, prompts, temperatures, config.num_samples or total, index)
    return _finish(config, result, None, [])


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


def _unscored(prompts: list[Prompt]) -> dict[str, Any]:
    others = ", ".join(f"`{name}`" for name in prompts[0].rows[0])
    note = "There are no references and no verifier, so nothing measures precision or recall."
    return {
        "recommended_temperature": None,
        "notes": [note + f" These columns were not read as any: {others}." * bool(others)],
    }


def _add_incoherence(result: dict[str, Any], *study: Any) -> None:
    result["incoherence"], notes = study_incoherence(*study)
    result["notes"] += notes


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


def _scorer(config: SweepConfig, prompts: list[Prompt], can_go_without: bool) -> Scorer | None:
    """None for prompts alone, where the reshape features can stand in and no key asks for scores."""
    for_verifier = config.budgets or config.slopes == "score"
    asked = config.scoring or config.verifier or config.min_precision or for_verifier or config.reshape is False
    if can_go_without and not asked and not any(map(has_references, prompts)):
        return None
    scorer = choose_scorer(prompts, config.scoring, config.verifier, config.verifier_threshold, config.embedding_model)
    if for_verifier and not isinstance(scorer, VerifierScorer):
        raise SetupError("`budgets` and `slopes` are about pass@k, which needs a `verifier` or a column `answers`.")
    return scorer


def _finish(config: SweepConfig, result: dict[str, Any], decoding: Decoding | None, ends: list[int]) -> dict[str, Any]:
    temperature = result["recommended_temperature"]
    result |= {
        "name": config.name,
        "source": config.model_name_or_path or config.samples_file,
        "recall_ceiling": config.recall_ceiling,
        "vllm": None if temperature is None else vllm_call(temperature, decoding, ends),
    }
    SWEEP.write(config.folder / SWEEP_FILE, result)
    if temperature is None:
        (config.folder / "generation_config.json").unlink(missing_ok=True)  # an earlier sweep's, which no longer holds
    else:
        GenerationConfig(**generation_settings(temperature, decoding, ends)).save_pretrained(config.folder)
    return result
