"""The look that all figures share: a paper's text width, and colours that survive colour blindness."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 6.75  # inches
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INK, GREY, PALE = "#222222", "#8c939b", "#eceef1"
SERIES = (BLUE, RED, GREEN, PURPLE, ORANGE, SKY, INK, GREY)

STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a class may be called "$5 or $10"
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "legend.frameon": False,
    "figure.dpi": 220,
}


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure((width, height), layout="constrained")


def percent_tick(share: float, _position: float) -> str:
    return f"{round(100 * share, 4):g}%"


def percent_axis(axes: Axes, label: str) -> None:
    axes.set_ylabel(label)
    axes.yaxis.set_major_formatter(percent_tick)


def time_unit(longest_s: float) -> tuple[float, str]:
    """Returns the seconds in a unit that suits this span, and the axis label."""
    seconds, unit = (3600, "h") if longest_s > 3 * 3600 else (60, "min") if longest_s > 300 else (1, "s")
    return seconds, f"Time since launch ({unit})"


def legend_above(figure: Figure, axes: Axes, columns: int = 5) -> None:
    """Puts a legend of the lines above the axes, where it can hide no data."""
    # Matplotlib itself would leave out a label that begins with an underscore, as in __main__:Strategy.
    labels = [str(line.get_label()) for line in axes.lines]
    figure.legend(axes.lines, labels, loc="outside upper center", ncols=columns)
