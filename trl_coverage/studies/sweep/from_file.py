"""A sweep over samples that were made elsewhere."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from accelerate import PartialState

from ...data.prompts import Prompt, at_most
from ...errors import SetupError
from ...reporting.results import SWEEP, SWEEP_FILE
from ...sampling.index import UNKNOWN_TEMPERATURE, SampleIndex
from ...scoring.base import Scorer
from ...scoring.verified import VerifierScorer
from .analysis import analyse
from .config import SweepConfig
from .design import Design, default_blocks, plan
from .incoherence import add_incoherence
from .measuring import add_features
from .samples_file import Contents, index_samples_file
from .scorers import scorer_for, unscored
from .serving import Measured


def sweep_file(config: SweepConfig, index: SampleIndex, ranks: PartialState) -> tuple[dict[str, Any], Measured | None]:
    """The result, and what is known of how the samples were drawn."""
    earlier = SWEEP.read(config.folder / SWEEP_FILE)
    if earlier and earlier["source"] != config.source and not config.overwrite_output_dir:
        raise SetupError(
            f"{config.folder} holds a finished sweep of {earlier['source']}. Choose another `output_dir`, or replace "
            "it with `--overwrite_output_dir`."
        )
    contents = index_samples_file(config, index)
    config, measured = _as_its_sweep(config, contents), Measured.in_header(contents.settings)
    temperatures = sorted(map(float, config.temperatures or {temperature for _, temperature in contents.counts}))
    is_unknown, total = temperatures == [UNKNOWN_TEMPERATURE], contents.counts.total()
    reshape = config.reshape is not False and bool(config.model_name_or_path or contents.reshaped)
    if (config.reshape or config.rating_column) and not reshape:
        raise SetupError("The reshape features need logits. Set `model_name_or_path`, to read these texts with it.")
    if reshape and is_unknown:
        raise SetupError(
            "The reshape features need each sample's `temperature`. If they share one, set `temperatures`."
        )

    whole = _not_broken_off(contents, temperatures, config.num_samples or 1)
    scorer = _scorer(config, contents, whole, can_go_without=reshape)
    prompts = (scorer.usable if scorer else at_most)(whole, config.num_prompts)
    result = _analyse_file(scorer, contents, prompts, temperatures, index, config) if scorer else unscored(prompts)
    if config.model_name_or_path:
        add_features(config, contents, prompts, index, ranks)
    if reshape:
        drawn = result["budget"] * _blocks_in_all(result) if scorer and contents.is_store else config.num_samples
        add_incoherence(result, prompts, temperatures, drawn or total, index)
    result["notes"] += _notes(contents, len(whole))
    if is_unknown:
        _claim_no_temperature(result)
    return result, measured


def _as_its_sweep(config: SweepConfig, contents: Contents) -> SweepConfig:
    """A store may hold more than its latest sweep used. That sweep's design stands in for the keys that are unset."""
    swept = SWEEP.read(contents.files[0].with_name(SWEEP_FILE)) if contents.is_store else None
    if not swept or "points" not in swept or config.num_samples or config.num_blocks is not None:
        return config
    sizes = swept["num_prompts"]
    count = config.num_prompts or sizes["test"] + sizes["left_out"] + sizes["selection"] * (swept["unit"] != "block")
    prompts, needed = at_most(list(contents.prompts.values()), count), swept["budget"] * _blocks_in_all(swept)
    held, used = {t for _, t in contents.counts}, {point["temperature"] for point in swept["points"]}
    full = {t for t in held if all(contents.counts[prompt.id, t] >= needed for prompt in prompts)}
    if len(prompts) < count or not set(config.temperatures or used) <= full:
        return config  # the store was cut down since
    return replace(
        config,
        temperatures=config.temperatures or sorted(used),
        num_prompts=count,
        num_samples=swept["budget"],
        num_blocks=_blocks_in_all(swept) // 2,
    )


def _blocks_in_all(result: dict[str, Any]) -> int:
    return 2 * result["num_blocks"] if result["unit"] == "block" else 1


def _not_broken_off(contents: Contents, temperatures: list[float], needed: int) -> list[Prompt]:
    """By id, and without those that failed requests left with too few samples."""
    prompts = at_most(list(contents.prompts.values()), None)
    return [
        prompt
        for prompt in prompts
        if prompt.id not in contents.broken_off or all(contents.counts[prompt.id, t] >= needed for t in temperatures)
    ] or prompts


def _scorer(config: SweepConfig, contents: Contents, prompts: list[Prompt], can_go_without: bool) -> Scorer | None:
    if not contents.graded or config.verifier is not None or config.scoring not in (None, "verifier"):
        return scorer_for(config, prompts, can_go_without=can_go_without)
    if contents.graded < contents.rows:
        raise SetupError(f"Only {contents.graded} of the {contents.rows} samples in {config.source} have `correct`.")
    return VerifierScorer(None, config.verifier_threshold)


def _analyse_file(
    scorer: Scorer,
    contents: Contents,
    prompts: list[Prompt],
    temperatures: list[float],
    index: SampleIndex,
    config: SweepConfig,
) -> dict[str, Any]:
    design = _design_for(contents, prompts, temperatures, config)
    result, total = analyse(scorer, design, temperatures, index, config), contents.counts.total() + contents.strangers
    if unused := total - len(prompts) * len(temperatures) * design.samples_per_prompt:
        result["notes"].append(
            f"{unused} of {total} samples are unused: {len(prompts)} prompts count, with {design.samples_per_prompt} "
            "samples at each T."
        )
    return result


def _design_for(contents: Contents, prompts: list[Prompt], temperatures: list[float], config: SweepConfig) -> Design:
    """Blocks where the prompts are few and the file has the samples for them, as a sweep's own store does."""
    have, at, poorest = min(
        ((contents.counts[prompt.id, t], t, prompt) for prompt in prompts for t in temperatures),
        key=lambda cell: cell[0],
    )
    blocks = config.num_blocks
    if blocks is None:
        blocks = default_blocks(len(prompts))
        drawn_in_blocks = contents.is_store and blocks and have % (2 * blocks) == 0
        budget = config.num_samples or (1 if drawn_in_blocks else max(have, 1))
        if len(prompts) > 1 and have < 2 * blocks * budget:
            blocks = 0
    design = plan(prompts, 1, blocks)
    design = replace(design, budget=config.num_samples or max(have // design.samples_per_prompt, 1))
    if have < design.samples_per_prompt:
        place = "" if at == UNKNOWN_TEMPERATURE else f" at temperature {at:g}"
        raise SetupError(
            f"{poorest.where}: this prompt has {have} samples{place}, and "
            f"{design.samples_per_prompt} are needed of every prompt at every temperature."
        )
    return design


def _notes(contents: Contents, whole: int) -> Iterator[str]:
    if contents.broken_off:
        lost = len(contents.prompts.keys() | contents.broken_off.keys()) - whole
        yield (
            f"{contents.broken_off.total()} replies were aborted or failed, and are no samples."
            + f" That leaves out {lost} prompts." * bool(lost)
        )
    if contents.is_regraded:
        yield "The harness logged no single verdict for each response, so the responses were scored afresh."


def _claim_no_temperature(result: dict[str, Any]) -> None:
    result["recommended_temperature"] = None
    for each in (*result["points"], *result["examples"]):
        each["temperature"] = None
    result["notes"].append("The samples name no temperature, so they count as one setting, and none is recommended.")
