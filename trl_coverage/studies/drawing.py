"""Filling a study's sample store with whatever it still lacks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any, Protocol

from accelerate import PartialState
from tqdm import tqdm

from ..data.prompts import Prompt
from ..errors import refuse
from ..sampling.index import SampleIndex
from ..sampling.prompting import in_format
from ..sampling.settings import total_problems
from ..sampling.statistics import Statistics
from ..sampling.store import sample_store
from .config import StudyConfig

Record = dict[str, Any]
Missing = Callable[[Prompt], list[tuple[float, int]]]  # the temperature and number of each sample that a prompt lacks


class Source(Protocol):
    end_tokens: list[int]
    statistics: Statistics

    @property
    def identity(self) -> dict[str, Any]: ...

    def draw(self, prompts: Sequence[Prompt], missing: Missing) -> Iterator[list[Record]]: ...


class Drawing:
    """Opening the store refuses samples that other settings drew, or deletes them if told to."""

    def __init__(self, config: StudyConfig, source: Source, index: SampleIndex, ranks: PartialState) -> None:
        self.source, self.index, self.ranks, self.prompt_format = source, index, ranks, config.prompt_format
        settings = source.identity | asdict(config.decoding) | {"prompt_format": config.prompt_format}
        self.store = sample_store(config.folder, settings)
        if config.overwrite_output_dir and ranks.is_main_process:
            self.store.clear()
        self._catch_up()

    def fill(self, prompts: Sequence[Prompt], counts: Mapping[float, int]) -> None:
        """Afterwards the index holds, of each prompt, that many samples at each temperature."""
        ranks, wanted = self.ranks, len(prompts) * sum(counts.values())
        refuse(total_problems(wanted))

        def missing(prompt: Prompt) -> list[tuple[float, int]]:
            return [(t, n) for t, count in counts.items() for n in self.index.missing(prompt.id, t, count)]

        lacking = sum(len(missing(prompt)) for prompt in prompts)
        ranks.print(
            f"{wanted - lacking} of {wanted} samples are already in {self.store.folder}; drawing {lacking}.", flush=True
        )
        if not lacking:
            return
        batches = self.source.draw([in_format(prompt, self.prompt_format) for prompt in prompts], missing)
        typed = {prompt.id: {"prompt": prompt.content} for prompt in prompts}
        first = next(batches, [])  # a source that fails at once leaves no store to bind the next try to its settings
        progress = tqdm(total=lacking, desc="Sampling", unit=" samples", disable=not ranks.is_main_process)
        with self.store.appending(ranks.process_index) as write, progress:
            for batch in chain([first], batches):
                write(record | typed[record["prompt_id"]] for record in batch)
                progress.update(min(len(batch) * ranks.num_processes, lacking - progress.n))
        self._catch_up()

    def _catch_up(self) -> None:
        self.ranks.wait_for_everyone()
        self.index.add(filter(self.source.statistics.are_in, self.store.new_records()))
        self.ranks.wait_for_everyone()  # all have seen the same store before any writes to it


def record_of(prompt: Prompt, sample: Mapping[str, Any]) -> Record:
    drawn = {key: value for key, value in sample.items() if key != "prompt_index" and value != {}}
    return {"prompt_id": prompt.id, "prompt": prompt.content, **prompt.template_columns(), **drawn}
