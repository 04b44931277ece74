"""The metrics of a results section, each with its 95% interval, as metrics.csv holds them."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcnas.csv_text import to_csv, without_apostrophe
from hpcnas.model.predictions import Predictions
from hpcnas.training import metric_names

COLUMNS = ("metric", "class", "value", "low", "high", "images")
TITLES: dict[str, str] = {
    **{metric: title[0].upper() + title[1:] for metric, title in metric_names.TITLES.items()},
    "top-5-accuracy": "Top-5 accuracy",
    "log-loss": "Log loss",
    "calibration-error": "Calibration error",
    "mean-confidence": "Mean confidence",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
}

_CLASSES_FOR_TOP_5 = 10
_MEANS_OVER_CLASSES = {"balanced-accuracy": "recall", "macro-f1": "f1", "auc": "auc"}


class Score(NamedTuple):
    """One row of metrics.csv. What the images leave undefined is None."""

    metric: str
    class_name: str | None  # None for all classes together
    value: float | None
    low: float | None
    high: float | None
    images: int

    def row(self) -> dict[str, Any]:
        return dict(zip(COLUMNS, self, strict=True))

    def __str__(self) -> str:
        if self.value is None:
            return "not defined"
        show = ("{:.3f}" if self.metric == "log-loss" else "{:.2%}").format
        return show(self.value) + ("" if self.low is None else f" ({show(self.low)} to {show(self.high)})")


def measure(predictions: Predictions) -> list[Score]:
    """Returns the overall metrics, and then those of each class. Classes with no image are left out."""
    from hpcnas.model.intervals import independent_counts, interval, interval_of_mean
    from hpcnas.model.resampling import bootstrap

    (overall, by_class), (overall_again, by_class_again) = _values(predictions), bootstrap(predictions)
    counts, scores = independent_counts(predictions), []
    for metric, value in overall.items():
        if part := _MEANS_OVER_CLASSES.get(metric):
            low, high = interval_of_mean(metric, overall_again[metric], by_class[part], counts[part])
        else:
            low, high = interval(metric, value, overall_again[metric], predictions.group_count)
        scores.append(Score(metric, None, _defined(value), low, high, len(predictions.labels)))
    for row, (label, images) in enumerate(
        zip(*np.unique(predictions.labels, return_counts=True), strict=True)
    ):
        name = predictions.class_names[label]
        for metric, values in by_class.items():
            low, high = interval(metric, values[row], by_class_again[metric][row], counts[metric][row])
            scores.append(Score(metric, name, _defined(values[row]), low, high, int(images)))
    return scores


def scores_csv(scores: Iterable[Score]) -> bytes:
    """Returns the content of metrics.csv."""
    return to_csv((score.row() for score in scores), COLUMNS)


def read_scores(path: Path) -> list[Score]:
    """Reads what `scores_csv` wrote. It returns none if the file is missing, or no longer has that form."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [
                Score(
                    row["metric"],
                    without_apostrophe(row["class"]) or None,
                    *(float(row[column]) if row[column] else None for column in ("value", "low", "high")),  # type: ignore[call-arg, arg-type]
                    int(row["images"]),
                )
                for row in csv.DictReader(file)
                if row["metric"] in TITLES
            ]
    except FileNotFoundError, KeyError, ValueError, TypeError, csv.Error:
        return []


@np.errstate(invalid="ignore")
def _values(predictions: Predictions) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Returns the overall metrics, and those of each class that has images."""
    from sklearn import metrics

    from hpcnas.model.resampling import TOP, confidence_bins

    labels, answers, confidences = predictions.labels, predictions.answers, predictions.confidences
    probabilities = predictions.probabilities / predictions.probabilities.sum(1, keepdims=True, dtype=float)
    classes, present = np.arange(probabilities.shape[1]), np.unique(labels)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, answers, labels=present, average=None, zero_division=np.nan
    )
    others = metrics.multilabel_confusion_matrix(labels, answers, labels=present)[:, 0]
    areas = np.full(len(present), np.nan)
    for row, label in enumerate(present if len(present) > 1 else ()):
        areas[row] = metrics.roc_auc_score(labels == label, predictions.probabilities[:, label])
    overall = {
        "accuracy": metrics.accuracy_score(labels, answers),
        "balanced-accuracy": recall.mean(),
        "macro-f1": f1.mean(),
        "auc": areas.mean(),
    }
    if len(classes) >= _CLASSES_FOR_TOP_5:
        overall["top-5-accuracy"] = metrics.top_k_accuracy_score(labels, probabilities, k=TOP, labels=classes)
    gaps = np.bincount(confidence_bins(confidences), (answers == labels) - confidences)
    overall |= {
        "log-loss": metrics.log_loss(labels, probabilities, labels=classes),
        "calibration-error": abs(gaps).sum() / len(labels),
        "mean-confidence": confidences.mean(dtype=float),
    }
    specificity = others[:, 0] / others.sum(1)
    return overall, {
        "precision": precision,
        "recall": recall,
        "specificity": specificity,
        "f1": f1,
        "auc": areas,
    }


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
