"""The look that all figures share."""

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .types import Picture

Style = dict[str, Any]  # matplotlib's keywords

# Okabe and Ito's colours, which colour-blind readers can tell apart. The markers survive printing in grey.
COLOURS = ("#4D4D4D", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^DvPXh"
STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#EBEBEB",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.5,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a run's name is text, even with $ in it
}


def picture(name: str, caption: str, draw: Callable[[], Figure]) -> Picture:
    buffer = BytesIO()
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        draw().savefig(buffer, format="png", dpi=200)
    return Picture(name, caption, buffer.getvalue())


def styles() -> Iterator[Style]:
    return ({"color": colour, "marker": marker} for colour, marker in zip(cycle(COLOURS), cycle(MARKERS)))


def with_legend(figure: Figure, lines: Sequence[tuple[str, Style]]) -> Figure:
    handles, labels = [Line2D([], [], **style) for _, style in lines], [name for name, _ in lines]
    per_row = max(int(figure.get_figwidth() / (0.065 * max(map(len, labels)) + 0.55)), 1)
    figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), per_row), columnspacing=1.2)
    return figure
