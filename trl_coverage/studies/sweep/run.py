"""The temperature sweep from start to end."""

from collections.abc import Sequence
from contextlib import closing
from functools import reduce
from operator import or_

from trl_coverage.data.prompts import at_most
from trl_coverage.errors import refuse
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.statistics import NO_STATISTICS
from trl_coverage.studies.output import replacing_result, study_files, study_folder
from trl_coverage.studies.setup import join_ranks

from .analyses import ANALYSES
from .config import SweepConfig
from .drawn import DrawnSource
from .saved.measuring import FEATURES_FILE
from .saved.source import SavedSource
from .scoring import score_samples, unscored_note
from .serving import SERVING_FILE, generation_config, serving_notes, vllm_call
from .types import SWEEP_FILE, Analysis, Source, Sweep, SweepResult


def run_sweep(config: SweepConfig, analyses: Sequence[Analysis] = ANALYSES) -> dict | None:
    """Writes `sweep.json` and returns its contents, on the first rank. The others only sample. See docs/sweeps.md."""
    refuse(config.problems())
    ranks, features = join_ranks(), [FEATURES_FILE] * bool(config.samples_file and config.model_name_or_path)
    with study_folder(config, SWEEP_FILE.name, SERVING_FILE, *features), closing(SampleIndex()) as index:
        if config.samples_file and not ranks.is_main_process:
            return None
        source: Source = SavedSource(config, index) if config.samples_file else DrawnSource(config, index)
        config, scorer = source.config, source.scorer()
        prompts = (scorer.usable if scorer else at_most)(source.prompts, config.num_prompts)
        design = source.design(prompts) if scorer else None

        needs = reduce(or_, (analysis.needs(config, scorer) for analysis in analyses), NO_STATISTICS)
        samples = source.samples(prompts, design, needs)
        if not ranks.is_main_process:
            return None

        scores = score_samples(scorer, design, samples) if scorer and design else None
        sweep = Sweep(config, prompts, samples, scores, [] if scores else [unscored_note(prompts)])
        fields: dict = {}
        for analysis in analyses:
            own = analysis.fields_of(analysis.analyse(sweep))
            if taken := own.keys() & fields.keys():
                raise ValueError(f"{type(analysis).__name__} would replace {', '.join(taken)} in {SWEEP_FILE.name}.")
            fields |= own
        return _save(sweep, {"recommended_temperature": None} | fields, source.notes).as_json()


def _save(sweep: Sweep, fields: dict, notes: list[str]) -> SweepResult:
    config, drawn, temperature = sweep.config, sweep.samples.provenance, fields["recommended_temperature"]
    result = SweepResult(**fields, name=config.name, source=config.source, vllm=None, notes=[*sweep.notes, *notes])
    if temperature is not None:
        result.vllm = vllm_call(temperature, drawn)
        result.notes += serving_notes(drawn)
    with replacing_result(config, SWEEP_FILE, result, SERVING_FILE):
        if temperature is None:
            study_files(config).remove(SERVING_FILE)  # an earlier sweep's, which no longer holds
        else:
            study_files(config).write(SERVING_FILE, generation_config(temperature, drawn).to_json_string())
    return result
