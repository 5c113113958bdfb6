"""What training runs logged of drift, precision and recall."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, Self

from matplotlib.figure import Figure

from trl_coverage.core.storage import read_json
from trl_coverage.core.terminal import printable
from trl_coverage.report import plotting
from trl_coverage.report.plotting import MARKERS, Style, picture, with_legend
from trl_coverage.report.text import label
from trl_coverage.report.types import Section, Table

DRIFT_KEYS = ("chosen", "rejected", "chosen_p10", "chosen_below_zero", "chosen_per_token", "calibration_error")
_OTHER_RECALL = re.compile("(.*?)(?:pooled|ideal|human|like_for_like)_")  # what else a set logs, after its name

LogEntry = dict[str, float]


@dataclass(frozen=True)
class History:
    entries: list[LogEntry]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls((read_json(folder / "trainer_state.json") or {}).get("log_history", []))

    def series(self, key: str) -> dict[int, float]:
        return {int(entry["step"]): entry[key] for entry in self.entries if key in entry}

    def drift_sets(self) -> list[str]:
        """What follows `drift/` in the keys of each set that was probed. Pooled, a fall in one set would hide."""
        named = [prefix for prefix in self._between("drift/", "chosen") if prefix.endswith("/")]
        return named or [""] * bool(self.series("drift/chosen"))

    def coverage_sets(self) -> list[str]:
        """Likewise after `eval_`, for precision and recall."""
        found = [each for each in self._between("eval_", "recall") if self.series(f"eval_{each}precision")]
        return [each for each in found if not ((match := _OTHER_RECALL.fullmatch(each)) and match[1] in found)]

    def variety_sets(self) -> list[str]:
        return [each for each in self._between("eval_", "distinct") if self.series(f"eval_{each}sound")]

    def measurements(self) -> list[LogEntry]:
        keys = {"drift/chosen", *(f"eval_{each}recall" for each in self._between("eval_", "recall"))}
        keys |= {f"eval_{each}distinct" for each in self.variety_sets()}
        return [entry for entry in self.entries if keys & entry.keys()]

    def _between(self, start: str, end: str) -> list[str]:
        keys = dict.fromkeys(key for entry in self.entries for key in entry)
        return [key[len(start) : -len(end)] for key in keys if key.startswith(start) and key.endswith(end)]


class Curves(NamedTuple):
    """What a run logged under a prefix, and how it is drawn."""

    name: str
    history: History
    style: Style
    prefix: str = ""

    def by_set(self, start: str, prefixes: list[str]) -> Iterator["Curves"]:
        """A run keeps its colour, and its sets differ by line and marker."""
        for each, line, marker in zip(prefixes, cycle(["-", "--", ":", "-."]), cycle(MARKERS)):
            style = self.style | {"linestyle": line} | ({} if line == "-" else {"marker": marker})
            yield Curves(self.name + f" ({printable(each[:-1])})" * bool(each), self.history, style, start + each)

    def series(self, key: str) -> dict[int, float]:
        return self.history.series(self.prefix + key)

    def last_row(self, keys: Sequence[str], spec: str, scale: float = 1) -> list[str]:
        step = max(self.series(keys[0]))
        values = (self.series(key).get(step) for key in keys)  # KTO has no pairs, and so fewer figures
        return [self.name, str(step), *("" if each is None else format(scale * each, spec) for each in values)]


def training_summary(runs: Sequence[Curves]) -> Section:
    summary = Section("")
    if sets := [each for run in runs for each in run.by_set("drift/", run.history.drift_sets())]:
        caption = "Implicit rewards, beta times the log-ratio, on each run's fixed probe of pairs."
        header, rows = ["run", "step", *map(label, DRIFT_KEYS)], [each.last_row(DRIFT_KEYS, ".3g") for each in sets]
        summary.tables.append(Table("Reward drift at the last probe", header, rows, caption))
        panels = {name: f"{name.capitalize()} reward" for name in ("chosen", "rejected")}
        panels["chosen_below_zero"] = "Share of chosen below zero"
        summary.pictures.append(picture("drift", caption, lambda: _against_steps(sets, panels)))
    if sets := [each for run in runs for each in run.by_set("eval_", run.history.coverage_sets())]:
        caption = "Percentages at one temperature, as logged in training. Sweep the models to compare them."
        panels = {"precision": "Precision", "recall": "Recall"}
        rows = [each.last_row([*panels], ".1f", scale=100) for each in sets]
        summary.tables.append(Table("Coverage at the last evaluation", ["run", "step", *panels], rows, caption))
        caption = "Precision and recall during training."
        summary.pictures.append(picture("training", caption, lambda: _against_steps(sets, panels)))
    if sets := [each for run in runs for each in run.by_set("eval_", run.history.variety_sets())]:
        caption = "Different answers among a prompt's samples, and the share that is sound, as logged in training."
        panels = {"distinct": "Different answers", "sound": "Sound"}
        rows = [each.last_row([*panels], ".2f") for each in sets]
        summary.tables.append(Table("Variety at the last evaluation", ["run", "step", *panels], rows, caption))
        summary.pictures.append(picture("variety", caption, lambda: _against_steps(sets, panels)))
    return summary


def _against_steps(sets: Sequence[Curves], titles: Mapping[str, str]) -> Figure:
    figure, every = plotting.panels(len(titles))
    for axes, (key, title) in zip(every, titles.items(), strict=True):
        axes.axhline(0, color="black", linewidth=0.6)
        for each in sets:
            axes.plot(*zip(*each.series(key).items(), strict=True), **each.style)
        axes.set(xlabel="Step", ylabel=title)
    return with_legend(figure, [(each.name, each.style) for each in sets])
