"""A network as a row of blocks: taller for larger maps, thicker for more channels."""

import math
import re
import textwrap

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from hpcnas.architecture import Architecture, Shape, Task
from hpcnas.report import style

_IN_A_ROW = 9
_MOST_BLOCKS = 4 * _IN_A_ROW
_ROW_HEIGHT = 1.75  # inches, as are all lengths here
_COLOURS = {
    "convolution": style.BLUE,
    "pooling": style.ORANGE,
    "composite": style.PURPLE,
    "dense": style.GREEN,
    "other": style.GREY,
}
_MOST_LINES, _LONGEST_LINE = 4, 20  # of a block's arguments


def draw_network(architecture: Architecture, task: Task) -> Figure:
    """Draws each layer as a box, with the shape of its output and its arguments."""
    texts = ["input", *map(str, architecture.layers), "output"]
    shapes = [task.shape, *(placed.output for placed in architecture.place(task))]
    colours = [style.GREY, *(_COLOURS[layer.family] for layer in architecture.layers), style.RED]
    blocks = list(zip(texts, shapes, colours, strict=True))
    if (hidden := len(blocks) - _MOST_BLOCKS + 1) > 1:
        blocks[-hidden - 1 : -1] = [(f"…({hidden} layers)", shapes[-2], style.GREY)]
    rows = math.ceil(len(blocks) / _IN_A_ROW)
    columns = math.ceil(len(blocks) / rows)
    pitch = min(style.WIDTH / columns, 1.1)

    figure = Figure((pitch * columns, _ROW_HEIGHT * rows))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, pitch * columns), ylim=(-_ROW_HEIGHT * rows, 0))
    axes.set_axis_off()
    for place, (text, shape, colour) in enumerate(blocks):
        row, column = divmod(place, columns)
        x, y = (column + 0.5) * pitch, -row * _ROW_HEIGHT - 0.68
        word, _, arguments = text.removesuffix(")").partition("(")
        _block(axes, x, y, shape, task.shape, colour)
        axes.text(x, y + 0.53, "\N{MULTIPLICATION SIGN}".join(map(str, shape)), ha="center", size=7)
        axes.text(x, y - 0.6, word, ha="center", weight="bold", size=7.5)
        axes.text(x, y - 0.65, _wrapped(arguments), ha="center", va="top", size=6.5, color="#555555")
        if place < len(blocks) - 1:
            axes.arrow(x + pitch / 2 - 0.07, y, 0.07, 0, head_width=0.04, color=style.GREY, linewidth=0.6)
    return figure


def _wrapped(arguments: str) -> str:
    """Puts the size and the window on one line, and each other argument on its own. Long text is cut."""
    lines = re.split(r",(?! k=)", arguments.replace(",k=", ", k="))
    wrapped = [part for line in lines for part in textwrap.wrap(line, _LONGEST_LINE)]
    return "\n".join(wrapped if len(wrapped) <= _MOST_LINES else [*wrapped[: _MOST_LINES - 1], "…"])


def _block(axes: Axes, x: float, y: float, shape: Shape, image: Shape, colour: str) -> None:
    if len(shape) == 3:
        height, depth = (0.1 + 0.55 * side / max(image[:2]) for side in shape[:2])
        width, depth = min(0.03 + 0.022 * math.sqrt(shape[2]), 0.32), 0.32 * depth
    else:
        height, width, depth = min(0.12 + 0.07 * math.log2(shape[0]), 0.86), 0.08, 0.0
    left, bottom = x - (width + depth) / 2, y - (height + depth) / 2
    right, top = left + width, bottom + height
    faces = {
        0.15: [(left, bottom), (right, bottom), (right, top), (left, top)],
        0.45: [(right, bottom), (right + depth, bottom + depth), (right + depth, top + depth), (right, top)],
        0.7: [(left, top), (right, top), (right + depth, top + depth), (left + depth, top + depth)],
    }
    for light, corners in faces.items():
        tint = [part + (1 - part) * light for part in to_rgb(colour)]
        axes.add_artist(Polygon(corners, facecolor=tint, edgecolor=colour, linewidth=0.5, joinstyle="round"))
