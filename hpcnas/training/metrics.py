"""Computes metrics from a network's logits."""

import numpy as np

from hpcnas.training.metric_names import Metric


def score(metric: Metric, labels: np.ndarray, logits: np.ndarray) -> float:
    """Returns the metric, from 0 to 1. Means over classes leave out those that have no image here."""
    if metric == "auc":
        return _auc(labels, logits)
    answers, classes = logits.argmax(1), logits.shape[1]
    if metric == "accuracy":
        return float(np.mean(answers == labels))
    right, images, answered = (
        np.bincount(values, minlength=classes) for values in (labels[answers == labels], labels, answers)
    )
    present = images > 0
    divisor = images if metric == "balanced-accuracy" else (images + answered) / 2
    return float(np.mean(right[present] / divisor[present]))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turns logits into probabilities. JAX's compiles for each shape, and SciPy's is slow to import."""
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def confusion(labels: np.ndarray, logits: np.ndarray) -> tuple[tuple[int, int, int], ...]:
    """Returns the cells of the confusion matrix that are not zero, as label, prediction and count."""
    cells, counts = np.unique(np.stack([labels, logits.argmax(1)], 1), axis=0, return_counts=True)
    return tuple(map(tuple, np.column_stack([cells, counts]).tolist()))


def share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the share of the others that lie below each score. A tie counts as a half."""
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / 2 / len(others)


def _auc(labels: np.ndarray, logits: np.ndarray) -> float:
    """Returns the mean area under the ROC curve of each class against the rest."""
    logits = logits.astype(np.float64)
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    areas = []
    for label in np.unique(labels):
        scores, own = log_probabilities[:, label], labels == label
        if not own.all():
            areas.append(share_below(scores[own], scores[~own]).mean())
    return float(np.mean(areas)) if areas else 0.5
