"""The look that all figures share."""

import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .types import Picture

Style = dict[str, Any]  # matplotlib's keywords

# Okabe and Ito's colours, which colour-blind readers can tell apart. The markers survive printing in grey.
COLOURS = ("#4D4D4D", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^DvPXh"
WIDTH = 6.0  # in inches; text in a wider figure is too small on a phone
LABEL_CHARACTERS, MOST_COLUMNS = 48, 4
STYLE = {
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#EBEBEB",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.5,
    "figure.constrained_layout.use": True,
    "savefig.bbox": "tight",
    "svg.fonttype": "none",  # the reader's fonts then draw any script
    "svg.hashsalt": "",  # the same figure gives the same file
    "text.parse_math": False,  # a run's name is text, even with $ in it
}


def picture(name: str, caption: str, draw: Callable[[], Figure]) -> Picture:
    png, svg = BytesIO(), BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        figure.savefig(png, format="png", dpi=200)
        figure.set_layout_engine("none")  # once is enough
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(name, caption, png.getvalue(), svg.getvalue())


def panels(count: int, across: int = 2, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    across, down = min(count, across), math.ceil(count / across)
    figure = Figure(figsize=(WIDTH, height * down))
    return figure, [figure.add_subplot(down, across, at + 1) for at in range(count)]


def styles() -> Iterator[Style]:
    return ({"color": colour, "marker": marker} for colour, marker in zip(cycle(COLOURS), cycle(MARKERS)))


def with_legend(figure: Figure, lines: Sequence[tuple[str, Style]]) -> Figure:
    """Above the axes, in as many columns as fit. The figure grows to hold it."""
    handles = [Line2D([], [], **style) for _, style in lines]
    labels = [textwrap.fill(name, LABEL_CHARACTERS) for name, _ in lines]
    for columns in range(min(len(labels), MOST_COLUMNS), 0, -1):
        legend = figure.legend(handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2)
        if (box := legend.get_window_extent()).width <= figure.bbox.width or columns == 1:
            break
        legend.remove()
    width, height = figure.get_size_inches()
    figure.set_size_inches(max(width, box.width / figure.dpi + 0.2), height + box.height / figure.dpi)
    return figure
