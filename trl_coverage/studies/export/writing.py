"""The files of an exported model."""

import shutil
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from transformers import GenerationConfig, PreTrainedModel
from transformers.utils import cached_file

from trl_coverage.core.prompt_format import record_format
from trl_coverage.core.start_model import START_RECORD, start_of
from trl_coverage.errors import SetupError
from trl_coverage.sampling.merging import merged
from trl_coverage.sampling.turns import turn_end
from trl_coverage.studies.sweep.serving import SERVING_FILE, generation_config

from .source import Source

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def whole_model(source: Source) -> PreTrainedModel:
    """Its weights are those that were measured. Where an adapter was kept apart, only float32 holds the sum."""
    model = source.model.load_unmerged(for_export=True)
    whole = merged(model.float()) if source.model.keeps_its_adapter else model
    whole.config.use_cache = True  # training may have turned it off
    return whole


def write_model(source: Source, model: PreTrainedModel, dtype: torch.dtype, folder: Path) -> None:
    run = source.model.run
    model.generation_config = GenerationConfig()  # transformers refuses to save some that it loads
    (model if dtype == model.dtype else model.to(dtype)).save_pretrained(folder)
    run.tokenizer.save_pretrained(folder)
    _generation_config(source).to_json_file(folder / SERVING_FILE)
    for name in _PROCESSOR_FILES:
        with suppress(OSError, TypeError):  # there is none
            shutil.copyfile(cached_file(run.base, name, revision=run.base_revision), folder / name)
    if prompt_format := (source.swept and source.swept.drawn.prompt_format) or run.trained_on():
        record_format(folder, prompt_format)
    with suppress(SetupError):  # a start that has changed since is no baseline
        if start := start_of(run.name, run.keys.model_revision):
            START_RECORD.write(folder, start)


def _generation_config(source: Source) -> GenerationConfig:
    run, swept = source.model.run, source.swept
    if swept is None:
        config = deepcopy(run.generation_config)
        config.eos_token_id = run.end_tokens(chat=run.trained_on() == "chat")
        return config
    drawn = swept.drawn
    if (drawn.prompt_format or run.trained_on()) == "chat":  # a template with no token to end a turn ends it in text
        drawn = replace(drawn, params=replace(drawn.params, stop=(*drawn.params.stop, *turn_end(run.tokenizer).stop)))
    config = generation_config(swept.record.settings.temperature, drawn)
    config.bos_token_id, config.pad_token_id = run.generation_config.bos_token_id, run.tokenizer.pad_token_id
    return config
