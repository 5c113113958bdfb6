"""Samples on disk. A store draws only what it lacks."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, fields
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple, Self

from accelerate import PartialState
from pydantic import TypeAdapter
from tqdm import tqdm

from trl_coverage.core.journal import Journal
from trl_coverage.core.prompt_format import PromptFormat
from trl_coverage.core.storage import Format, replacing
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import refuse

from .grid import total_problems
from .index import SampleIndex
from .params import SamplingParams
from .prompting import in_format
from .replies import is_broken_off
from .statistics import NO_STATISTICS, Statistics
from .types import ModelIdentity, Request, Sample, Sampler, ServedIdentity

SAMPLES = Format("trl_coverage.samples", 1)
_SAMPLE_FIELDS = {each.name for each in fields(Sample)}


@dataclass(frozen=True)
class Provenance:
    """How a store's samples were drawn. Its header holds this, as one flat mapping."""

    identity: ModelIdentity | ServedIdentity
    params: SamplingParams  # each sample has its own temperature
    prompt_format: PromptFormat | None = None  # where the model did not get the prompts as typed

    @classmethod
    def in_header(cls, settings: Mapping[str, object]) -> Self | None:
        """None for texts that a model has only read."""
        flat = {"identity": settings, "params": settings, "prompt_format": settings.get("prompt_format")}
        return TypeAdapter(cls).validate_python(flat) if "max_new_tokens" in settings else None

    def header(self) -> dict[str, object]:
        params = {name: value for name, value in asdict(self.params).items() if name != "temperature"}
        if params["stratified"] is None:  # folders are named after the header, which then stays as it was
            del params["stratified"]
        return asdict(self.identity) | params | {"prompt_format": self.prompt_format}


class SampleStore:
    """Opening it refuses samples that were drawn in another way, or deletes them if told to. All ranks take part."""

    def __init__(
        self,
        folder: Path,
        provenance: Provenance,
        index: SampleIndex,
        statistics: Statistics = NO_STATISTICS,
        overwrite: bool = False,
    ) -> None:
        self.provenance, self.index, self.statistics, self.ranks = provenance, index, statistics, PartialState()
        self.journal = _journal(folder, provenance.header())
        if overwrite and self.ranks.is_main_process:
            self.journal.clear()
        self.catch_up()

    def fill(self, sampler: Sampler, prompts: Sequence[Prompt], counts: Mapping[float, int]) -> None:
        """Afterwards the index holds, of each prompt, that many samples at each temperature."""
        total = len(prompts) * sum(counts.values())
        refuse(total_problems(total))
        wanted = [Wanted(self, prompt, t, range(count)) for prompt in prompts for t, count in counts.items()]
        lacking, ranks = sum(len(each.missing()) for each in wanted), self.ranks
        ranks.print(
            f"{total - lacking} of {total} samples are already in {self.journal.folder}; drawing {lacking}.", flush=True
        )
        if lacking:
            shown = {"desc": "Sampling", "unit": " samples", "disable": not ranks.is_main_process}
            with tqdm(total=total, initial=total - lacking, **shown) as progress:
                draw_missing(sampler, [each for each in wanted if each.missing()], progress)

    def catch_up(self) -> None:
        self.ranks.wait_for_everyone()
        self.index.add(each for each in samples_in(self.journal.new_records()) if self.statistics.are_in(each[1]))
        self.ranks.wait_for_everyone()  # all have seen the same store before any writes to it


class Wanted(NamedTuple):
    store: SampleStore
    prompt: Prompt
    temperature: float
    samples: range

    def missing(self) -> Sequence[int]:
        return self.store.index.missing(self.prompt.id, self.temperature, self.samples)


def draw_missing(sampler: Sampler, wanted: Sequence[Wanted], progress: tqdm) -> None:
    """For any stores of one model. `progress` moves on by what was drawn, and by cells that were all there."""
    places: dict[tuple[SampleStore, str], int] = {}
    owners, requests, ranks = list[Wanted](), list[Request](), PartialState()
    for each in wanted:
        if not (missing := each.missing()):
            progress.update(len(each.samples))
            continue
        if (at := places.setdefault((each.store, each.prompt.id), len(places))) == len(owners):
            owners.append(each)
        drawn = each.store.provenance
        requests.append(
            Request(at, in_format(each.prompt, drawn.prompt_format), drawn.params.at(each.temperature), missing)
        )
    if not requests:
        return
    stores, end = (
        dict.fromkeys(each.store for each in owners),
        progress.n + sum(len(r.sample_indices) for r in requests),
    )
    batches = sampler.draw(requests)
    first = next(batches, [])  # a sampler that fails at once leaves no store to bind the next try to its settings
    with ExitStack() as files:
        writers = {store: files.enter_context(store.journal.appending(ranks.process_index)) for store in stores}
        for batch in chain([first], batches):
            for store, samples in groupby(batch, lambda sample: owners[sample.prompt_index].store):
                writers[store](line_of(owners[sample.prompt_index].prompt, sample) for sample in samples)
            progress.update(min(len(batch) * ranks.num_processes, end - progress.n))
    for store in stores:
        store.catch_up()


def line_of(prompt: Prompt, sample: Sample) -> dict[str, object]:
    place = {"temperature": sample.temperature, "sample_index": sample.sample_index}
    return {"prompt_id": prompt.id, "prompt": prompt.content, **prompt.template_columns(), **place, **sample.contents()}


def samples_in(lines: Iterable[dict]) -> Iterator[tuple[str, Sample]]:
    """Each with its prompt's id. A reply that a server broke off is no sample."""
    for line in lines:
        if not is_broken_off(line.get("finish_reason", "unsaid")):
            yield line["prompt_id"], Sample(**{name: line[name] for name in line.keys() & _SAMPLE_FIELDS})


def is_header(line: Mapping[str, object]) -> bool:
    return line.get("format") == SAMPLES.name


def store_files(folder: Path) -> list[Path]:
    return _journal(folder, {}).files()


def clear_store(folder: Path) -> None:
    _journal(folder, {}).clear()


@dataclass(frozen=True)
class Stored:
    provenance: Provenance
    prompts_are_text: bool  # going by the first


def stored_in(folder: Path) -> Stored | None:
    """None where the folder has no samples yet. Opening the store deals with a damaged one."""
    for path in store_files(folder):
        with path.open("rb") as file, suppress(ValueError):
            header, first = (json.loads(file.readline()) for _ in range(2))
            if isinstance(header, dict) and is_header(header) and (found := Provenance.in_header(header["settings"])):
                return Stored(found, isinstance(first["prompt"], str))
    return None


def add_setting(folder: Path, name: str, value: str) -> None:
    """To the header of a store that one process drew, before the setting was known."""
    path = store_files(folder)[0]
    with replacing(path) as new, path.open("rb") as old:
        header = json.loads(old.readline())
        header["settings"][name] = value
        new.write(json.dumps(header).encode() + b"\n")
        shutil.copyfileobj(old, new)


def _journal(folder: Path, settings: Mapping[str, object]) -> Journal:
    return Journal(folder, "samples", SAMPLES, settings)
