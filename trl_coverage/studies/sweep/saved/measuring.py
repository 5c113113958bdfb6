"""Giving reshape features to samples that were made elsewhere."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice

from accelerate import PartialState
from tqdm import tqdm

from trl_coverage.data.prompts import Prompt, has_conversations
from trl_coverage.sampling.index import SampleIndex
from trl_coverage.sampling.local.forcing import TeacherForcing
from trl_coverage.sampling.prompting import in_format
from trl_coverage.sampling.saved_model import SavedModel
from trl_coverage.sampling.store import SAMPLES, Provenance, line_of, samples_in
from trl_coverage.studies.defaults import with_format
from trl_coverage.studies.output import study_files
from trl_coverage.studies.sweep.config import SweepConfig

from .samples_file import Contents

FEATURES_FILE = "features.jsonl"


def add_features(config: SweepConfig, contents: Contents, prompts: list[Prompt], index: SampleIndex) -> None:
    """Into `index`, and into a samples file that needs no model the next time."""
    model = SavedModel(config.model_name_or_path or "", config, PartialState())
    drawn = Provenance.in_header(contents.settings)
    target = (drawn if drawn and not config.prompt_format else with_format(config, prompts, model)).prompt_format
    typed, seen = {each.id: each for each in prompts}, {each.id: in_format(each, target) for each in prompts}
    forcing = TeacherForcing(model.loaded, model.tokenizer, config.reshape_top_k)

    def lines() -> Iterator[dict[str, object]]:
        yield SAMPLES.stamped({"settings": asdict(model.identity(has_conversations(seen.values())))})
        for (prompt_id, temperature), count in tqdm(contents.counts.items(), desc="Reading the texts"):
            for sample in index.read(prompt_id, temperature, 0, count * (prompt_id in typed)):
                ids = forcing.tokens_of(sample.text, sample.token_ids)
                found = forcing.features(seen[prompt_id], sample.text, ids, temperature) if ids and temperature else {}
                yield line_of(typed[prompt_id], replace(sample, statistics=found))

    with study_files(config).replacing(FEATURES_FILE) as file:
        file.writelines(json.dumps(line).encode() + b"\n" for line in lines())
    with (config.folder / FEATURES_FILE).open() as written:
        index.add(samples_in(map(json.loads, islice(written, 1, None))), replace=True)
