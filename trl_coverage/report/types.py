"""What a report is made of. It is all plain text and pictures, for the terminal, the page and W&B alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trl_coverage.core.records import Record

from .steps import Step


@dataclass
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]  # text, unless it is a report's `data`
    caption: str = ""
    marked: Collection[int] = ()


class Chart(NamedTuple):
    """Interactive lines, from the named columns of a table."""

    table: Table
    x: str
    y: str
    by: str | None = None


class Histogram(NamedTuple):
    values: list[float]


class ImageFile(NamedTuple):
    path: Path
    caption: str


Media = Table | Chart | Histogram | ImageFile


class Picture(NamedTuple):
    name: str
    caption: str
    png: bytes
    svg: bytes


class Excerpt(NamedTuple):
    about: str
    prompt: str
    text: str


class SampleList(NamedTuple):
    prompt: str
    label: str
    texts: list[str]
    accepted: list[bool] | None
    is_open: bool


@dataclass
class Section:
    title: str
    findings: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    excerpts_title: str = ""
    code: dict[str, str] = field(default_factory=dict)  # by title; this and the samples are for the page only
    samples: list[SampleList] = field(default_factory=list)
    headline: str = ""  # one of the report's conclusions, and this section comes first after them


class Source(NamedTuple):
    """What a run came from."""

    run: str
    facts: dict[str, str]


@dataclass
class Report:
    runs: list[str]
    conclusions: list[str]
    next_steps: list[Step]
    sources: list[Source]
    method: str
    summary: Section
    notes: list[str]
    sections: list[Section]
    details: list[Section]  # the page ends with them, and the terminal shows the tables of a lone one
    results: Record  # for programs
    # These are for W&B.
    data: Table | None = None
    charts: list[Chart] = field(default_factory=list)
    headline_figures: dict[str, float | str] = field(default_factory=dict)

    @property
    def opening(self) -> list[Section]:
        return [each for each in self.sections if each.headline]

    @property
    def pictures(self) -> list[Picture]:
        return [each for section in (self.summary, *self.sections) for each in section.pictures]
