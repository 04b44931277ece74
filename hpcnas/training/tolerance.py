"""Judges whether an augmentation keeps the images' labels, from a network that was trained without it."""

from typing import Literal

import numpy as np

from hpcnas.training.inference import softmax

Judgement = Literal["tolerated", "harmful", "undecided"]

_KEPT_IN_ALL = 0.8
_KEPT_IN_A_CLASS = 0.6
_SIGMAS = 4
_SIGMAS_APART = 3
_WIDE_MARGIN = 2 * np.log(4)  # each of two classes is favoured four to one on its own images


def judge(labels: np.ndarray, plain: np.ndarray, augmented: np.ndarray) -> Judgement:
    """Compares the logits of some images with those of the same images augmented.

    An augmentation is harmful if the network clearly loses much of its lead over guessing, in all or in one
    class. It is tolerated only if the network still tells every class from every other: a mirror image
    may well turn one class into another that the network has not yet learnt to tell from it.
    """
    before, after = (_lead(labels, logits) for logits in (plain, augmented))
    kept = after.mean() >= _KEPT_IN_ALL * before.mean()
    lost = _KEPT_IN_A_CLASS * before - after
    classes = (labels == label for label in np.unique(labels))
    if (not kept and _clearly_positive(before - after)) or any(
        _clearly_positive(before[own]) and _clearly_positive(lost[own]) for own in classes
    ):
        return "harmful"
    return "tolerated" if kept and _tells_all_classes_apart(labels, augmented) else "undecided"


def _lead(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Returns how much likelier the network finds each image's class than it does on average."""
    chances = softmax(logits)
    return (chances - chances.mean(0))[np.arange(len(labels)), labels]


def _clearly_positive(values: np.ndarray) -> bool:
    return len(values) > _SIGMAS and bool(values.mean() > _SIGMAS * values.std(ddof=1) / len(values) ** 0.5)


def _tells_all_classes_apart(labels: np.ndarray, logits: np.ndarray) -> bool:
    """Says whether, for all classes a and b, logit a less logit b is clearly higher on a than on b."""
    counts = np.bincount(labels, minlength=logits.shape[1])
    if counts.min() < 2:
        return False
    margins = logits[np.arange(len(labels)), labels, None] - logits
    by_class = [margins[labels == label] for label in range(len(counts))]
    mean = np.array([own.mean(0) for own in by_class])
    variance = np.array([own.var(0, ddof=1) / len(own) for own in by_class])
    gap, error = mean + mean.T, np.sqrt(variance + variance.T)
    # With a few images a class, only a wide gap can be seen at all.
    apart = gap > np.where(gap > _WIDE_MARGIN, _SIGMAS_APART / 2, _SIGMAS_APART) * error
    return bool((apart | np.eye(len(counts), dtype=bool)).all())
