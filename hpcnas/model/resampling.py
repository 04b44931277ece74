"""Bootstrap intervals and a paired permutation test, for every metric at once.

Each metric is a ratio of sums over the images. A resample only weights those sums anew, so a thousand of
them take a few matrix products.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcnas.model.predictions import Predictions
from hpcnas.training.metrics import share_below

RESAMPLES = 1000
BINS = 15  # of confidence, for the calibration error
TOP = 5
LEAST_PROBABILITY = np.finfo(float).eps  # in the log loss, as in scikit-learn

_AT_ONCE = 50  # resamples

Sums = dict[str, np.ndarray]  # each [columns, resamples]
Values = dict[str, np.ndarray]  # by metric: [resamples] overall, or [classes, resamples] by class


class Difference(NamedTuple):
    """The 95% interval of one model's lead over another, and its p-value."""

    low: float
    high: float
    p_value: float


def confidence_bins(confidences: np.ndarray) -> np.ndarray:
    """Returns the number of the equally wide bin into which each confidence falls."""
    return np.minimum((confidences * BINS).astype(int), BINS - 1)


def bootstrap(predictions: Predictions) -> tuple[Values, Values]:
    """Returns the overall metrics and those of each class that has images, on every resample."""
    return _metrics(_sums(_terms(predictions), predictions, _drawn_with_replacement))


def compare(ours: Predictions, theirs: Predictions, metric: str) -> Difference:
    """Returns the 95% interval of our lead on the same images, and its two-sided p-value.

    The test swaps the two models' answers within random groups. For accuracy on independent images, that is
    McNemar's exact test.
    """
    both = _terms(ours), _terms(theirs)

    def lead(first: Sums, second: Sums) -> np.ndarray:
        return _metrics(first)[0][metric] - _metrics(second)[0][metric]

    leads = lead(*(_sums(terms, ours, _drawn_with_replacement) for terms in both))
    whole = [_sums(terms, ours, lambda _, units, count: np.ones((units, count)), 1) for terms in both]
    given, taken = (_sums(terms, ours, _tossed) for terms in both)
    moved = {name: taken[name] - given[name] for name in given}
    by_chance = lead(
        {name: whole[0][name] + moved[name] for name in moved},
        {name: whole[1][name] - moved[name] for name in moved},
    )
    as_large = int(np.sum(abs(by_chance) >= abs(lead(*whole)) - 1e-7))
    low, high = np.nan_to_num(np.nanquantile(leads, [0.025, 0.975])).tolist()
    return Difference(low, high, (as_large + 1) / (RESAMPLES + 1))


def _drawn_with_replacement(random: np.random.Generator, units: int, count: int) -> np.ndarray:
    return np.stack([np.bincount(random.integers(0, units, units), minlength=units) for _ in range(count)], 1)


def _tossed(random: np.random.Generator, units: int, count: int) -> np.ndarray:
    return random.integers(0, 2, (units, count))


def _terms(predictions: Predictions) -> dict[str, np.ndarray | sparse.csr_array]:
    """Returns what each image adds to each sum, as matrices [columns, images]."""
    labels, answers, probabilities = predictions.labels, predictions.answers, predictions.probabilities
    everyone, present = np.arange(len(labels)), np.unique(labels)
    right, own = answers == labels, probabilities[everyone, labels].astype(float)

    def spread(values: np.ndarray, columns: np.ndarray, count: int) -> sparse.csr_array:
        return sparse.csr_array((values.astype(np.float32), (columns, everyone)), shape=(count, len(labels)))

    def by_class(values: np.ndarray, classes: np.ndarray) -> sparse.csr_array:
        return spread(values, classes, probabilities.shape[1])[present]

    ones, confidences = np.ones(len(labels)), predictions.confidences
    of_own, of_others = _placements(labels, probabilities, present)
    in_top = (probabilities > own[:, None]).sum(1) < TOP
    return {
        "images": by_class(ones, labels),
        "predicted": by_class(ones, answers),
        "right": by_class(right, labels),
        "own placement": by_class(of_own, labels),
        "other placement": of_others,
        "gap": spread(right - confidences, confidence_bins(confidences), BINS),
        "means": np.array([right, in_top, -np.log(own.clip(LEAST_PROBABILITY)), confidences], np.float32),
    }


def _placements(labels: np.ndarray, probabilities: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the placement values (DeLong et al., 1988), with which AUC is a sum that needs no sorting.

    An image's placement is the share of the other side's images against which it is ranked rightly. The
    first array has it for each image's own class. The second has it for each other class, less its mean.
    """
    of_own, of_others = np.zeros(len(labels)), np.zeros((len(present), len(labels)), np.float32)

    for row, label in enumerate(present if len(present) > 1 else ()):
        own, scores = labels == label, probabilities[:, label].copy()
        of_own[own] = share_below(scores[own], scores[~own])
        of_others[row, ~own] = 1 - share_below(scores[~own], scores[own]) - of_own[own].mean()
    return of_own, of_others


def _sums(
    terms: dict[str, np.ndarray | sparse.csr_array],
    predictions: Predictions,
    draw: Callable[[np.random.Generator, int, int], np.ndarray],
    resamples: int = RESAMPLES,
) -> Sums:
    """Adds the terms up, with a weight drawn for each group. Every call draws the same weights."""
    random, parts = np.random.default_rng(0), []
    for done in range(0, resamples, _AT_ONCE):
        weights = draw(random, predictions.group_count, min(_AT_ONCE, resamples - done))
        weights = weights.astype(np.float32)[predictions.group_numbers]
        parts.append({name: matrix @ weights for name, matrix in terms.items()})
    return {name: np.hstack([part[name] for part in parts], dtype=float) for name in terms}


@np.errstate(invalid="ignore", divide="ignore")
def _metrics(sums: Sums) -> tuple[Values, Values]:
    """Works out the metrics. One that a resample leaves undefined is NaN there."""
    images, predicted, right = sums["images"], sums["predicted"], sums["right"]
    total, has_images = images.sum(0), images > 0
    by_class = {
        "precision": right / predicted,
        "recall": right / images,
        "specificity": 1 - (predicted - right) / (total - images),
        "f1": 2 * right / (images + predicted),
        "auc": (sums["own placement"] / images + sums["other placement"] / (total - images)).clip(0, 1),
    }

    def over_classes(name: str) -> np.ndarray:
        return by_class[name].sum(0, where=has_images) / has_images.sum(0)

    means = ("accuracy", "top-5-accuracy", "log-loss", "mean-confidence")
    overall = dict(zip(means, sums["means"] / total, strict=True)) | {
        "balanced-accuracy": over_classes("recall"),
        "macro-f1": over_classes("f1"),
        "auc": over_classes("auc"),
        "calibration-error": abs(sums["gap"]).sum(0) / total,
    }
    return overall, by_class
