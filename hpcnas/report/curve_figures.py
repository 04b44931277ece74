"""Figures of the winner's probabilities on the test images: ROC, precision and recall, and reliability."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from hpcnas.model.predictions import Predictions
from hpcnas.report import facts, style
from hpcnas.report.winner_figures import class_label

_MOST_COLOURED = 6  # classes. Of more, only the weakest few get a colour and a name.
_WEAKEST = 3
_MOST_CURVES = 300
_MOST_POINTS = 400  # of a curve
_SIDE = 3.3  # inches: a column of a paper

Curve = tuple[np.ndarray, np.ndarray, float]  # x, y and the area that sums it up


def draw_roc(predictions: Predictions) -> Figure:
    """Draws the ROC curve of each class against the rest."""
    from sklearn.metrics import auc, roc_curve

    def curve(is_own: np.ndarray, scores: np.ndarray) -> Curve:
        false, true, _ = roc_curve(is_own, scores)
        return false, true, auc(false, true)

    # With two classes, one's curve is the mirror image of the other's, and the rarer is the one to find.
    counts = np.bincount(predictions.labels)
    classes = np.flatnonzero(counts) if len(predictions.class_names) > 2 else [1 - int(counts[0] < counts[1])]
    figure, axes = _draw_curves(predictions, np.array(classes), curve, "AUC")
    axes.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.7, linestyle=":")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    return figure


def draw_precision_recall(predictions: Predictions) -> Figure:
    """Draws the precision-recall curve of each class against the rest."""
    from sklearn.metrics import precision_recall_curve

    def curve(is_own: np.ndarray, scores: np.ndarray) -> Curve:
        precision, recall, _ = precision_recall_curve(is_own, scores, drop_intermediate=True)
        average = -np.diff(recall) @ precision[:-1]
        # Steps, as the average assumes. The last precision is only a convention, and is left out.
        return np.repeat(recall, 2)[1:-1], np.repeat(precision[:-1], 2), average

    figure, axes = _draw_curves(predictions, np.unique(predictions.labels), curve, "AP")
    axes.set(xlabel="Recall", ylabel="Precision")
    return figure


def draw_reliability(predictions: Predictions) -> Figure:
    """Draws a reliability diagram, of accuracy against confidence, above a histogram of confidence."""
    from hpcnas.model.resampling import BINS, confidence_bins

    bins, right = confidence_bins(predictions.confidences), predictions.answers == predictions.labels
    images, hits, sureness = (
        np.bincount(bins, weights, BINS) for weights in (None, right, predictions.confidences)
    )
    used = np.flatnonzero(images)
    accuracy = hits[used] / images[used]
    bounds = [
        facts.wilson_interval(share, int(count)) for share, count in zip(accuracy, images[used], strict=True)
    ]
    low, high = np.array(bounds).T
    figure = style.new_figure(_SIDE + 0.5, _SIDE)
    axes, below = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    axes.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.7, linestyle=":")
    bars = (accuracy - low).clip(0), (high - accuracy).clip(0)
    axes.errorbar(sureness[used] / images[used], accuracy, bars, fmt="o", color=style.BLUE, elinewidth=0.7)
    style.percent_axis(axes, "Accuracy")
    axes.set(xlim=(0, 1.02), ylim=(-0.02, 1.02))
    below.bar((used + 0.5) / BINS, images[used], 0.9 / BINS, color=style.GREY)
    below.set(xlabel="Confidence", ylabel="Images")
    below.xaxis.set_major_formatter(style.percent_tick)
    return figure


def _draw_curves(
    predictions: Predictions, classes: np.ndarray, curve: Callable[[np.ndarray, np.ndarray], Curve], area: str
) -> tuple[Figure, Axes]:
    """Draws each class against the rest. Of very many classes it draws an even sample."""
    classes = classes[:: 1 + len(classes) // _MOST_CURVES]
    curves = {
        label: curve(predictions.labels == label, predictions.probabilities[:, label])
        for label in classes.tolist()
    }
    named = [*curves]
    if len(curves) > _MOST_COLOURED:
        named = sorted(curves, key=lambda label: curves[label][2])[:_WEAKEST]
    others = [_points(curves[label]) for label in curves if label not in named]
    figure = style.new_figure(_SIDE + 0.16 * (len(named) + bool(others)), _SIDE)
    axes = figure.subplots()
    for label, colour in zip(named, style.SERIES, strict=False):
        name = f"{area} {curves[label][2]:.3f}  {class_label(label, predictions.class_names[label], 30)}"
        axes.plot(*_points(curves[label]).T, color=colour, linewidth=1.2, label=name, zorder=3)
    if others:
        faint = {"color": style.GREY, "linewidth": 0.6, "alpha": max(0.2, min(0.8, 8 / len(others)))}
        axes.add_collection(LineCollection(others, label=f"{len(others)} other classes", **faint))  # type: ignore[arg-type]
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    figure.legend(loc="outside lower center", labelspacing=0.35)
    return figure, axes


def _points(curve: Curve) -> np.ndarray:
    points = np.column_stack(curve[:2])
    return points[np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)]
