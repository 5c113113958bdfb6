"""Putting a report together from what each feature has to show."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import JsonValue, SkipValidation

from trl_coverage.core.records import Record
from trl_coverage.core.terminal import printable
from trl_coverage.report.plotting import styles
from trl_coverage.report.types import Report, Section, Source
from trl_coverage.studies.calibration.result import STUDY_FILE
from trl_coverage.studies.calibration.section import calibration_section
from trl_coverage.studies.origin import Origin
from trl_coverage.studies.sweep.analyses import ANALYSES
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.analyses.frontier.comparing import compare_frontiers, every_figure
from trl_coverage.studies.sweep.analyses.frontier.figures import Named
from trl_coverage.studies.sweep.analyses.frontier.matching import Match
from trl_coverage.studies.sweep.analyses.frontier.section import method
from trl_coverage.studies.sweep.analyses.search.analysis import SearchAnalysis
from trl_coverage.studies.sweep.types import SWEEP_FILE, SweepResult

from .conclusions import conclusions_of, differences
from .headlines import frontier_charts, headline_figures
from .next_steps import next_steps
from .runs import Run
from .section import comparison_section
from .training import Curves, LogEntry, training_summary

_FRONTIER = FrontierAnalysis()
StoredJson = SkipValidation[dict[str, JsonValue] | None]  # of a record, which was checked as it was read


class RunResults(Record):
    name: str
    sweep: StoredJson  # sweep.json, if the sweep was scored
    incoherence: StoredJson
    calibration: StoredJson
    training: SkipValidation[list[LogEntry]]


class Results(Record):
    runs: list[RunResults]
    matched_precision: list[Match]
    notes: list[str]


def build_report(runs: list[Run], precisions: Sequence[float] = ()) -> Report:
    styled = list(zip(runs, styles(), strict=False))
    frontiers, details = [], []
    for run, style in styled:
        if run.sweep and (frontier := _FRONTIER.result_in(run.sweep)):
            search = SearchAnalysis().result_in(run.sweep)
            frontiers.append(
                Named(run.name, frontier, style, search.winner.figures if search and search.winner else None)
            )
            details.append(_details(run.name, run.sweep, _FRONTIER.section(frontier)))
    summary, matches = compare_frontiers(frontiers, precisions)
    training = training_summary([Curves(run.name, run.history, style) for run, style in styled])
    summary.tables += training.tables
    summary.pictures += training.pictures
    notes = [*summary.findings, *_notes(runs)]
    sections, conclusions = list[Section](), [*differences(matches, frontiers[0].frontier)] if matches else []
    for number, run in enumerate(runs, start=1):
        own, several = [*_sections(run)], len(runs) > 1
        conclusions += [f"{run.name}: " * several + each for each in conclusions_of(run, own)]
        for each in own:
            pictures = [p._replace(name=f"run{number}_" * several + p.name) for p in each.pictures]
            sections.append(replace(each, title=f"{run.name}: {each.title}", pictures=pictures))
    return Report(
        runs=[run.name for run in runs],
        conclusions=conclusions,
        next_steps=[*next_steps(_most_promising(runs, matches))],
        sources=[_source(run) for run in runs],
        method=method(frontiers[0].frontier) if frontiers else "",
        summary=summary,
        notes=notes,
        sections=sections,
        details=details,
        results=Results(runs=list(map(_results, runs)), matched_precision=matches, notes=notes),
        data=every_figure(frontiers),
        charts=[*frontier_charts(frontiers)],
        headline_figures=headline_figures(runs),
    )


def _most_promising(runs: list[Run], matches: Sequence[Match]) -> Run:
    """The first, unless another sweep clearly has more recall."""
    gains = {row.run: row.difference.value for row in matches if row.difference and row.difference.low > 0}
    return max(runs, key=lambda run: gains.get(run.name, 0))


def _source(run: Run) -> Source:
    origin = run.origin or Origin(model="", data="", versions={})
    versions = ", ".join(f"{name} {each}" for name, each in origin.versions.items())
    facts = {"model": origin.model, "data": origin.data, "versions": versions}
    return Source(run.name, {name: printable(fact) or "not recorded" for name, fact in facts.items()})


def _sections(run: Run) -> Iterator[Section]:
    for analysis in ANALYSES:
        if run.sweep and analysis.key != _FRONTIER.key and (result := analysis.result_in(run.sweep)):
            yield analysis.section(result)
    if run.comparison:
        yield comparison_section(run.comparison)
    if run.calibration:
        yield calibration_section(run.calibration)


def _details(name: str, sweep: SweepResult, section: Section) -> Section:
    code = {"The measured set-up in vLLM": sweep.vllm} if sweep.vllm else {}
    return replace(section, title=f"{name}, {section.title}", findings=[f"Samples from `{sweep.source}`"], code=code)


def _notes(runs: list[Run]) -> Iterator[str]:
    own = {run.name: study.notes for run in runs if (study := run.sweep or run.calibration or run.comparison)}
    for note in dict.fromkeys(note for each in own.values() for note in each):
        names = [name for name, each in own.items() if note in each]
        yield note if len(names) == len(own) else f"{', '.join(names)}: {note}"


def _results(run: Run) -> RunResults:
    sweep = SWEEP_FILE.form.stamped(run.sweep.as_json()) if run.sweep else {}
    return RunResults(
        name=run.name,
        incoherence=sweep.pop("incoherence", None),
        sweep=sweep if _FRONTIER.key in sweep else None,
        calibration=STUDY_FILE.form.stamped(run.calibration.as_json()) if run.calibration else None,
        training=run.history.measurements(),
    )
