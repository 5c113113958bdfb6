"""The temperature sweep from start to end."""

from contextlib import closing
from typing import Any

from transformers import GenerationConfig

from ...errors import refuse
from ...reporting.results import SWEEP, SWEEP_FILE
from ...sampling.index import SampleIndex
from ...sampling.store import stored_settings
from ..output import replacing_result, study_files, study_folder
from ..setup import join_ranks
from .config import SweepConfig
from .from_file import sweep_file
from .from_model import sweep_model
from .serving import SERVING_FILE, Measured, generation_settings, serving_notes, vllm_call


def run_sweep(config: SweepConfig) -> dict[str, Any] | None:
    """Writes `sweep.json` and returns its contents, on the first rank. The others only sample. See docs/sweeps.md."""
    refuse(config.problems())
    ranks = join_ranks()
    with study_folder(config, SWEEP_FILE, ranks), closing(SampleIndex()) as index:
        if config.samples_file:
            return _save(config, *sweep_file(config, index, ranks)) if ranks.is_main_process else None
        swept = sweep_model(config, index, ranks)
        return None if swept is None else _save(config, swept[0], Measured.in_header(stored_settings(config.folder)))


def _save(config: SweepConfig, result: dict[str, Any], measured: Measured | None) -> dict[str, Any]:
    temperature, files = result["recommended_temperature"], study_files(config)
    if temperature is not None:
        result["notes"] += serving_notes(measured)
    result |= {
        "name": config.name,
        "source": config.source,
        "recall_ceiling": config.recall_ceiling,
        "vllm": None if temperature is None else vllm_call(temperature, measured),
    }
    with replacing_result(config, SWEEP_FILE, SWEEP, result):
        if temperature is None:
            files.remove(SERVING_FILE)  # an earlier sweep's, which no longer holds
        else:
            files.write(SERVING_FILE, GenerationConfig(**generation_settings(temperature, measured)).to_json_string())
    return result
