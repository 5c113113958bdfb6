"""The search's place among a sweep's analyses. Its work is done before them, since it draws samples."""

from trl_coverage.report.types import Section
from trl_coverage.studies.sweep.types import Analysis, Sweep

from .result import Search
from .section import search_section


class SearchAnalysis(Analysis[Search]):
    key, kind = "search", Search

    def analyse(self, sweep: Sweep) -> Search | None:
        return sweep.search

    def section(self, result: Search) -> Section:
        return search_section(result)
