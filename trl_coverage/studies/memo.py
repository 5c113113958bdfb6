"""Costly results of a study, kept under a digest of all that decides them, so a rerun computes only what is new."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from accelerate import PartialState
from tqdm import tqdm

from trl_coverage.core.journal import Journal
from trl_coverage.core.storage import Format
from trl_coverage.data.prompts import fingerprint

from .config import StudyConfig

MEMO = Format("trl_coverage.memo", 1)

Given = TypeVar("Given")
Value = TypeVar("Value")
Compute = Callable[[list[int]], Iterator[dict[int, Value]]]  # from places among the inputs to their values, in parts


class Memo:
    def __init__(self, config: StudyConfig, ranks: PartialState) -> None:
        self.journal, self.ranks, self.known = Journal(config.folder, "memo", MEMO, {}), ranks, dict[str, Any]()
        if config.overwrite_output_dir and ranks.is_main_process:
            self.journal.clear()
        self._catch_up()

    def values(self, task: str, settings: object, inputs: Sequence[object], compute: Compute[Value]) -> list[Value]:
        """One value per input. Every rank must call this, and each computes its share of those not yet known."""
        keys, ranks = [fingerprint([settings, each]) for each in inputs], self.ranks
        if missing := list({key: at for at, key in enumerate(keys) if key not in self.known}.values()):
            start, end = (len(missing) * (ranks.process_index + step) // ranks.num_processes for step in (0, 1))
            progress = tqdm(total=end - start, desc=task, disable=not ranks.is_main_process)
            with self.journal.appending(ranks.process_index) as write, progress:
                for part in compute(missing[start:end]) if end > start else ():
                    write({"key": keys[at], "value": value} for at, value in part.items())
                    progress.update(len(part))
            self._catch_up()
        return [self.known[key] for key in keys]

    def _catch_up(self) -> None:
        self.ranks.wait_for_everyone()
        self.known.update((record["key"], record["value"]) for record in self.journal.new_records())
        self.ranks.wait_for_everyone()


def in_parts(function: Callable[[list[Given]], list[Value]], inputs: Sequence[Given], size: int) -> Compute[Value]:
    def compute(places: list[int]) -> Iterator[dict[int, Value]]:
        for start in range(0, len(places), size):
            some = places[start : start + size]
            yield dict(zip(some, function([inputs[at] for at in some]), strict=True))

    return compute
