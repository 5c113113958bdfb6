"""Giving reshape features to samples that were made elsewhere."""

import json
from collections.abc import Iterator
from itertools import chain, islice

from accelerate import PartialState
from tqdm import tqdm

from ...data.prompts import Prompt, has_conversations
from ...sampling.forcing import Forcer
from ...sampling.index import SampleIndex
from ...sampling.prompting import in_format
from ...sampling.store import SAMPLES
from ..defaults import with_format
from ..drawing import Record, record_of
from ..model_files import ModelFiles
from ..output import FEATURES_FILE, study_files
from ..subject import Subject
from .config import SweepConfig
from .samples_file import Contents


def add_features(
    config: SweepConfig, contents: Contents, prompts: list[Prompt], index: SampleIndex, ranks: PartialState
) -> None:
    """Into `index`, and into a samples file that needs no model the next time."""
    if "max_new_tokens" in contents.settings and not config.prompt_format:  # a store says how it was drawn
        target = contents.settings.get("prompt_format")
    else:
        files = ModelFiles(config.model_name_or_path or "", config.model_revision, config.trust_remote_code)
        target = with_format(config, prompts, files).prompt_format
    seen = {prompt.id: in_format(prompt, target) for prompt in prompts}
    subject = Subject(config, has_conversations(seen.values()), ranks)
    forcer, wanted = Forcer(subject.model, subject.tokenizer, config.reshape_top_k), {p.id: p for p in prompts}

    def records() -> Iterator[Record]:
        for (prompt_id, temperature), count in tqdm(contents.counts.items(), desc="Reading the texts"):
            if prompt := wanted.get(prompt_id):
                for number, sample in enumerate(index.read(prompt_id, temperature, 0, count)):
                    text, ids = sample["text"], forcer.tokens_of(sample["text"], sample.get("token_ids"))
                    measured = (
                        forcer.features(seen[prompt_id].content, prompt.template_kwargs, text, ids, temperature)
                        if ids and temperature
                        else {}
                    )
                    place = {"temperature": temperature, "sample_index": number}
                    yield record_of(prompt, place | sample | {"statistics": measured})

    with study_files(config).replacing(FEATURES_FILE) as file:
        lines = chain([SAMPLES.stamped({"settings": subject.identity})], records())
        file.writelines(json.dumps(record).encode() + b"\n" for record in lines)
    with (config.folder / FEATURES_FILE).open() as written:
        index.add(map(json.loads, islice(written, 1, None)), replace=True)
