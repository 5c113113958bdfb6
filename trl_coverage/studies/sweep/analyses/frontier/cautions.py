"""What a reader must know about a recommendation."""

from collections.abc import Iterator, Mapping, Sequence

from trl_coverage.core.intervals import Estimate
from trl_coverage.report.text import WORTH_A_NOTE


def cautions(
    figures: Mapping[str, Estimate], temperature: float | None, grid: Sequence[float | None], floor: float, what: str
) -> Iterator[str]:
    """`what` is recommended, and the figures are its own on the test split."""
    if figures[floored := "precision" if "precision" in figures else "sound"].value < floor:
        yield f"On the test split, {floored} at the recommended {what} is below the floor."
    if len(grid) > 1 and temperature and temperature in (grid[0], grid[-1]):
        yield f"The recommended {what} is at the edge of the grid. A better one may lie beyond it."
    if (cut_off := figures.get("cut_off")) and cut_off.value > WORTH_A_NOTE:
        yield f"`max_new_tokens` cut off {cut_off.value:.0%} of its samples. Raise it, or end them sooner with `stop`."
    if (empty := figures.get("empty")) and empty.value > WORTH_A_NOTE:
        yield f"{empty.value:.0%} of the recommended {what}'s samples are empty: they end, or reach a `stop`, at once."
