"""Drift's place among a sweep's analyses. It is measured before them, since that takes the models."""

from trl_coverage.core.drift import DRIFT_THRESHOLD
from trl_coverage.report.text import interval
from trl_coverage.report.types import Section, Table
from trl_coverage.studies.sweep.types import Analysis, Sweep

from .result import Drift


class DriftAnalysis(Analysis[Drift]):
    key, kind = "drift", Drift

    def analyse(self, sweep: Sweep) -> Drift | None:
        return sweep.drift

    def section(self, result: Drift) -> Section:
        chosen, rejected = interval(result.chosen, "+.2f"), interval(result.rejected, "+.2f")
        headline = f"The fine-tune changed the chosen answers' log-probability by {chosen} nats a token."
        if result.has_fallen:
            headline = f"The chosen answers fell. {headline} Below {DRIFT_THRESHOLD:g}, samples may suffer: read some."
        row = [chosen, rejected, f"{result.ranked_before:.1%}", f"{result.ranked_after:.1%}"]
        caption = "A pair is ranked right where its chosen answer is the likelier a token."
        table = Table("", ["chosen", "rejected", "ranked right before", "after"], [row], caption)
        about = (
            f"The change in nats a token from the baseline to the swept model, on {result.num_pairs} held-out pairs. "
            f"Up to {result.most_tokens} tokens of each answer were read."
        )
        return Section(self.key, [about], [table], headline=headline)
