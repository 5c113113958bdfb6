"""A file, as the source of a sweep's samples."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from trl_coverage.data.prompts import Prompt, at_most
from trl_coverage.errors import SetupError, refuse
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.sampling.store import Provenance
from trl_coverage.sampling.types import UNKNOWN_TEMPERATURE
from trl_coverage.scoring.base import Scorer
from trl_coverage.scoring.verified import VerifierScorer
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.design import Design, default_blocks, plan
from trl_coverage.studies.sweep.scoring import scorer_for
from trl_coverage.studies.sweep.types import SWEEP_FILE, Samples

from .measuring import add_features
from .samples_file import Contents, index_samples_file


class SavedSource:
    def __init__(self, config: SweepConfig, index: SampleIndex) -> None:
        earlier = SWEEP_FILE.read(config.folder)
        if earlier and earlier.source != config.source and not config.overwrite_output_dir:
            raise SetupError(
                f"{config.folder} holds a finished sweep of {earlier.source}. Choose another `output_dir`, or replace "
                "it with `--overwrite_output_dir`."
            )
        self.index, self.contents = index, (contents := index_samples_file(config, index))
        self.config = config = _as_its_sweep(config, contents)
        self.temperatures = sorted(map(float, config.temperatures or {t for _, t in contents.counts}))
        self.reshape = config.reshape is not False and bool(config.model_name_or_path or contents.reshaped)
        if (config.reshape or config.rating_column) and not self.reshape:
            raise SetupError("The reshape features need logits. Set `model_name_or_path`, to read these texts with it.")
        if self.reshape and UNKNOWN_TEMPERATURE in self.temperatures:
            raise SetupError(
                "The reshape features need each sample's `temperature`. If they share one, set `temperatures`."
            )
        self.prompts = _not_broken_off(contents, self.temperatures, config.num_samples or 1)
        self.notes = list(_notes(contents, len(self.prompts), self.temperatures))

    def scorer(self) -> Scorer:
        config, graded, rows = self.config, self.contents.graded, self.contents.rows
        if not graded or config.verifier is not None or config.scoring not in (None, "verifier"):
            return scorer_for(config, self.prompts)
        if graded < rows:
            raise SetupError(f"Only {graded} of the {rows} samples in {config.source} have `correct`.")
        return VerifierScorer(None, config.verifier_threshold)

    def design(self, prompts: list[Prompt], is_needed: bool) -> Design | None:
        try:
            design = _design_for(self.contents, prompts, self.temperatures, self.config)
        except SetupError as error:
            if is_needed or not self.reshape:  # the incoherence signal takes any number of texts
                raise
            self.notes.append(f"Variety is not measured. {error}")
            return None
        if (size := self.contents.settings.get("stratified")) and design.budget != size:
            raise SetupError(
                f"These samples are stratified in sets of {size}, and count only whole. Set `num_samples: {size}`."
            )
        refuse(self.config.budget_problems(design.budget, len(self.temperatures)))
        total = self.contents.counts.total() + self.contents.strangers
        if unused := total - len(prompts) * len(self.temperatures) * design.samples_per_prompt:
            self.notes.append(
                f"{unused} of {total} samples are unused: {len(prompts)} prompts count, with "
                f"{design.samples_per_prompt} samples at each T."
            )
        return design

    def has_reshape(self, needs: Statistics) -> bool:
        return self.reshape

    def samples(self, prompts: list[Prompt], design: Design | None, needs: Statistics) -> Samples:
        config, contents = self.config, self.contents
        if config.model_name_or_path:
            add_features(config, contents, prompts, self.index)
        most = config.num_samples or contents.counts.total()
        count = design.samples_per_prompt if design and contents.is_store else most
        carried = Statistics(reshape=self.reshape)
        return Samples(self.index, self.temperatures, count, carried, Provenance.in_header(contents.settings))


def _as_its_sweep(config: SweepConfig, contents: Contents) -> SweepConfig:
    """A store may hold more than its latest sweep used. That sweep's design stands in for the keys that are unset."""
    if contents.settings.get("stratified"):
        refuse(config.independence_problems())
    stored = SWEEP_FILE.read(contents.files[0].parent) if contents.is_store else None
    swept = FrontierAnalysis().result_in(stored) if stored else None
    if not swept or config.num_samples or config.num_blocks is not None:
        return config
    sizes = swept.num_prompts
    count = config.num_prompts or sizes.test + sizes.left_out + sizes.selection * (swept.unit != "block")
    prompts, needed = at_most(list(contents.prompts.values()), count), swept.budget * swept.blocks_in_all
    used = config.temperatures or [point.temperature for point in swept.points if point.temperature is not None]
    if len(prompts) < count or any(contents.counts[prompt.id, t] < needed for prompt in prompts for t in used):
        return config  # the store was cut down since
    return replace(
        config, temperatures=used, num_prompts=count, num_samples=swept.budget, num_blocks=swept.blocks_in_all // 2
    )


def _not_broken_off(contents: Contents, temperatures: list[float], needed: int) -> list[Prompt]:
    """By id, and without those that failed requests left with too few samples."""
    prompts = at_most(list(contents.prompts.values()), None)
    return [
        prompt
        for prompt in prompts
        if prompt.id not in contents.broken_off or all(contents.counts[prompt.id, t] >= needed for t in temperatures)
    ] or prompts


def _design_for(contents: Contents, prompts: list[Prompt], temperatures: list[float], config: SweepConfig) -> Design:
    """Blocks where the prompts are few and the file has the samples for them, as a sweep's own store does."""
    poorest, at = min(product(prompts, temperatures), key=lambda cell: contents.counts[cell[0].id, cell[1]])
    have, blocks = contents.counts[poorest.id, at], config.num_blocks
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


def _notes(contents: Contents, whole: int, temperatures: list[float]) -> Iterator[str]:
    if contents.broken_off:
        lost = len(contents.prompts.keys() | contents.broken_off.keys()) - whole
        yield (
            f"{contents.broken_off.total()} replies were aborted or failed, and are no samples."
            + f" That leaves out {lost} prompts." * bool(lost)
        )
    if contents.is_regraded:
        yield "The harness logged no single verdict for each response, so the responses were scored afresh."
    if UNKNOWN_TEMPERATURE in temperatures:
        yield "The samples name no temperature, so they count as one setting, and none is recommended."
