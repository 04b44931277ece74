"""How the winner learned, and where it errs."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hpcnas.csv_text import printable
from hpcnas.report import style

_MOST_CELLS = 250  # along a side; more would be finer than print
_MOST_NAMES = 30
_MOST_COUNTS = 15
_LONGEST_NAME = 20


def draw_learning_curve(curve: Sequence[tuple[float, float, float | None]]) -> Figure:
    """Draws the training loss and the validation accuracy against the epochs."""
    epochs, loss, accuracy = np.array(curve, float).T
    validated = not np.isnan(accuracy).all()  # some recipes train on the validation images too
    figure = style.new_figure(2.2)
    panels = figure.subplots(1, 1 + validated, squeeze=False)[0]
    panels[0].plot(epochs, loss, "o-", color=style.RED, markersize=3)
    panels[0].set_ylabel("Training loss")
    if validated:
        panels[1].plot(epochs, accuracy, "o-", color=style.BLUE, markersize=3)
        style.percent_axis(panels[1], "Validation accuracy")
    for axes in panels:
        axes.set(xlabel="Epoch", xlim=(0, None))
    return figure


def draw_confusion(cells: Sequence[tuple[int, int, int]], names: Sequence[str]) -> Figure:
    """Draws the confusion matrix. With very many classes, a cell stands for a block of neighbouring ones."""
    labels, answers, counts = np.array(cells).T
    block = math.ceil(len(names) / _MOST_CELLS)
    side = math.ceil(len(names) / block)
    matrix = np.zeros((side, side), int)
    np.add.at(matrix, (labels // block, answers // block), counts)
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)

    height = float(np.clip(2.4 + 0.17 * len(names), 3, 5.6))
    ticks = [class_label(*pair) for pair in enumerate(names)] if len(names) <= _MOST_NAMES else []
    room = 0.05 * max(map(len, ticks), default=0)  # for the names
    figure = style.new_figure(height + room / 2, min(height + 0.9 + room, style.WIDTH))
    axes = figure.subplots()
    edge = side * block - 0.5
    # Among many classes, errors are spread too thinly to show on an even scale.
    scale = PowerNorm(1 if len(names) <= _MOST_NAMES else 0.4, vmin=0, vmax=1)
    image = axes.imshow(shares, "Blues", scale, extent=(-0.5, edge, edge, -0.5), interpolation="none")
    figure.colorbar(image, format=PercentFormatter(1), shrink=0.7, label="Share of the true class")
    blocks = f" (blocks of {block})" if block > 1 else ""
    axes.set(xlabel=f"Predicted class{blocks}", ylabel=f"True class{blocks}")
    axes.grid(False)
    axes.spines[:].set_visible(True)
    if ticks:
        axes.set_xticks(range(side), ticks, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(side), ticks)
    if len(names) <= _MOST_COUNTS:
        for label, answer, count in cells:
            colour = "white" if shares[label, answer] > 0.55 else style.INK
            axes.text(
                answer, label, str(count), ha="center", va="center", size=7, color=colour, in_layout=False
            )
    return figure


def class_label(number: int, name: str, longest: int = _LONGEST_NAME) -> str:
    """Returns a class's label in a figure: its shortened name, or its number if the font cannot draw that."""
    name = printable(name)
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return f"class {number}"
    half = longest // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[1 - half :]}"
