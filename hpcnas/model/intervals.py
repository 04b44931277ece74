"""Turns the bootstrap's resamples into 95% intervals, and allows for what resampling cannot see."""

import math

import numpy as np
from scipy.optimize import brentq

from hpcnas.model.predictions import Predictions

_TAIL = 0.025
# Resampling moves these to one side, so their intervals are moved back by as much.
_BIASED = ("macro-f1", "calibration-error")
_NOT_SHARES = ("log-loss", "calibration-error", "mean-confidence")

Interval = tuple[float, float] | tuple[None, None]


def independent_counts(predictions: Predictions) -> dict[str, np.ndarray]:
    """Counts the independent images, or groups, on which each metric rests, for each class with images."""
    classes, present = len(predictions.class_names), np.unique(predictions.labels)
    groups = predictions.group_numbers
    group, label = np.divmod(np.unique(groups * classes + predictions.labels), classes)
    answer = np.unique(groups * classes + predictions.answers) % classes
    has_one_class = np.bincount(group)[group] == 1
    own, predicted, only_own = (
        np.bincount(found, minlength=classes)[present] for found in (label, answer, label[has_one_class])
    )
    others = predictions.group_count - only_own
    return {
        "precision": predicted,
        "recall": own,
        "specificity": others,
        "f1": own,
        "auc": np.minimum(own, others),
    }


def interval(metric: str, value: float, resampled: np.ndarray, count: int) -> Interval:
    """Returns the interval of a value that rests on `count` independent images or groups.

    A share of exactly 0 or 1 is the same in every resample, so it gets Clopper and Pearson's interval.
    """
    if value in (0, 1) and metric not in _NOT_SHARES:
        unseen = _unseen_errors(np.array([count]))
        return (1 - unseen, 1.0) if value else (0.0, unseen)
    return _percentiles(metric, value, resampled) if count > 1 else (None, None)


def interval_of_mean(
    metric: str, resampled: np.ndarray, by_class: np.ndarray, counts: np.ndarray
) -> Interval:
    """Returns the interval of a mean over classes, each of which rests on its own count of images or groups.

    A class with a share of exactly 0 or 1 adds nothing to the resamples' spread, however few its images are,
    so its uncertainty is added apart.
    """
    value, is_extreme = float(by_class.mean()), np.isin(by_class, (0, 1))
    low, high = _percentiles(metric, value, resampled)
    if low is None or high is None or (counts.max() < 2 and not is_extreme.any()):
        return None, None
    chances = counts / 2 if metric == "auc" else counts  # one misranked pair lowers two classes' areas
    below, above = (_unseen_errors(chances[by_class == end]) / len(by_class) for end in (1, 0))
    return max(value - math.hypot(value - low, below), 0.0), min(value + math.hypot(high - value, above), 1.0)


def _percentiles(metric: str, value: float, resampled: np.ndarray) -> Interval:
    resampled = resampled[np.isfinite(resampled)]
    if math.isnan(value) or not len(resampled):
        return None, None
    low, median, high = np.quantile(resampled, [_TAIL, 0.5, 1 - _TAIL], method="nearest").tolist()
    if metric in _BIASED:
        low, high = max(low + value - median, 0), min(high + value - median, 1)
    return float(min(low, value)), float(max(high, value))


def _unseen_errors(counts: np.ndarray) -> float:
    """Returns the largest sum of error rates at which samples of these sizes might all be free of errors.

    It maximises sum(1 - p) where prod(p ** counts) is 2.5%, which gives p = min(1, factor * counts).
    For one sample, that is Clopper and Pearson's bound.
    """
    if not len(counts):
        return 0.0

    def log_shares(log_factor: float) -> np.ndarray:
        return np.minimum(0, log_factor + np.log(counts))

    log_factor = brentq(lambda guess: counts @ log_shares(guess) - math.log(_TAIL), -50, 1)
    return float(-np.expm1(log_shares(log_factor)).sum())
