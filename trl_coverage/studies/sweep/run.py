"""The temperature sweep from start to end."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from operator import or_

from trl_coverage.errors import refuse
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.statistics import NO_STATISTICS
from trl_coverage.scoring.variety.meter import load_meter
from trl_coverage.studies.origin import Origin
from trl_coverage.studies.output import replacing_result, study_files, study_folder
from trl_coverage.studies.setup import join_ranks

from .analyses import ANALYSES
from .analyses.drift.measuring import NO_DRIFT, has_pairs, measure_drift
from .analyses.search.models import Models
from .analyses.search.run import Winner, search_beyond, space_of
from .baseline import draw_baseline, find_baseline, unless_it_fails
from .config import SweepConfig
from .drawn import DrawnSource
from .recommended import RECOMMENDED_FILE, RecommendedModel
from .saved.measuring import FEATURES_FILE
from .saved.source import SavedSource
from .scoring import require_something_to_measure, score_samples, unscored_note
from .search_keys import Cuts
from .serving import SERVING_FILE, generation_config, serving_notes, vllm_call
from .settings import Settings
from .types import SWEEP_FILE, Analysis, Source, Sweep, SweepResult

COMPANIONS = (SERVING_FILE, RECOMMENDED_FILE.name)


def run_sweep(config: SweepConfig, analyses: Sequence[Analysis] = ANALYSES) -> dict | None:
    """Writes `sweep.json` and returns its contents, on the first rank. The others only sample.

    See docs/how-to/temperature.md.
    """
    refuse(config.problems())
    origin = Origin.of_study(config)  # before a source fills in any key
    ranks, features = join_ranks(), [FEATURES_FILE] * bool(config.samples_file and config.model_name_or_path)
    with (
        study_folder(config, SWEEP_FILE.name, *COMPANIONS, *features),
        closing(SampleIndex()) as index,
        closing(SampleIndex()) as baseline_index,
    ):
        if config.samples_file and not ranks.is_main_process:
            return None
        source: Source = SavedSource(config, index) if config.samples_file else DrawnSource(config, index)
        config, scorer = source.config, source.scorer()
        prompts, has_references = scorer.usable(source.prompts, config.num_prompts), scorer.kind != "prompts"
        variety, notes = load_meter(config, scorer, prompts, config.embedding_model, str(ranks.device))
        needs = reduce(or_, (analysis.needs(config, scorer) for analysis in analyses), NO_STATISTICS)
        design = None
        if has_references or variety:
            design = source.design(prompts, is_needed=has_references or config.insists_on_variety)
        else:
            require_something_to_measure(config, prompts, source.has_reshape(needs) and not config.explores, notes)
        start = drawn = baseline = None
        with unless_it_fails(config, notes):
            start = find_baseline(config) if variety else None

        shows_drift = start is not None and has_pairs(prompts)
        models = Models(config, notes, start) if (config.explores or shows_drift) and not config.server_url else None
        space = space_of(config, models, design) if config.explores and design else None
        if config.search and len(config.decoders) == 1:
            notes.append("No other decoder was tried, since a cut has one value. Give it several, or none.")

        samples = source.samples(prompts, design, needs)
        with unless_it_fails(config, notes):
            drawn = draw_baseline(start, config, prompts, samples, baseline_index) if start else None
            if drawn and design and ranks.is_main_process:
                baseline = replace(drawn, scores=score_samples(scorer, variety, design, drawn.samples))
        sweep = Sweep(config, prompts, samples, None, [] if has_references else [unscored_note(prompts)], baseline)
        if design and ranks.is_main_process:
            scorer.start_over()  # its notes are of the swept model alone
            sweep = replace(sweep, scores=score_samples(scorer, variety, design, samples))
        if shows_drift and models and drawn and samples.provenance:
            sweep = replace(sweep, drift=measure_drift(models, prompts, samples.provenance))
        if sweep.drift is None and any(each.values("rejected") for each in prompts):
            notes.append(NO_DRIFT)
        winner = None
        if space and design and isinstance(source, DrawnSource) and (sampled := models or source.server):
            found, winner = search_beyond(sweep, space, design, sampled)
            sweep = replace(sweep, search=found)
        if not ranks.is_main_process:
            return None
        return _save(
            sweep, _analyse(sweep, analyses) | {"origin": origin}, [*notes, *source.notes], winner, models
        ).as_json()


def _analyse(sweep: Sweep, analyses: Sequence[Analysis]) -> dict:
    fields: dict = {}
    for analysis in analyses:
        own = analysis.fields_of(analysis.analyse(sweep))
        if taken := own.keys() & fields.keys():
            raise ValueError(f"{type(analysis).__name__} would replace {', '.join(taken)} in {SWEEP_FILE.name}.")
        fields |= own
    return {"recommended_temperature": None} | fields


def _save(sweep: Sweep, fields: dict, notes: list[str], winner: Winner | None, models: Models | None) -> SweepResult:
    config, temperature = sweep.config, fields["recommended_temperature"]
    settings, drawn = winner or (None, sweep.samples.provenance)
    if settings is None and temperature is not None:
        settings = Settings.of(temperature, drawn.params if drawn else Cuts())
    result = SweepResult(**fields, name=config.name, source=config.source, vllm=None, notes=[*sweep.notes, *notes])
    result.recommended_settings, files = settings, dict[str, str]()
    if settings:
        result.vllm = vllm_call(settings.temperature, drawn)
        result.notes += serving_notes(settings.temperature, drawn)
        files[SERVING_FILE] = generation_config(settings.temperature, drawn).to_json_string()
    if settings and drawn and not (config.samples_file or config.server_url):
        start = models.start if models and settings.blend != 1 else None
        files[RECOMMENDED_FILE.name] = RECOMMENDED_FILE.text(RecommendedModel.of(config, settings, start, drawn))
    with replacing_result(study_files(config), config.overwrite_output_dir, SWEEP_FILE, result, *COMPANIONS):
        study_files(config).remove(*(name for name in COMPANIONS if name not in files))  # they no longer hold
        for name, text in files.items():
            study_files(config).write(name, text)
    return result
