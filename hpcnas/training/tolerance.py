"""Judges whether an augmentation keeps the images' labels, from a network that was trained without it."""

from typing import Literal

import numpy as np

from hpcnas.training.metrics import softmax

Judgement = Literal["tolerated", "harmful", "undecided"]

_KEPT_IN_ALL = 0.8
_KEPT_IN_A_CLASS = 0.6
_SIGMAS = 4
_SIGMAS_APART = 3
_WIDE_MARGIN = 2 * np.log(4)  # each of two classes is favoured four to one on its own images
_MOST_ALIKE = 0.02  # the share of class pairs that may look alike; with up to ten classes, that is none
_MOSTLY = 0.5  # of the probability that a class's images get
MOST_DOUBTFUL = 0.03  # of the images


def judge(labels: np.ndarray, plain: np.ndarray, augmented: np.ndarray) -> Judgement:
    """Compares the logits of some held-out images with those of the same images augmented.

    An augmentation is harmful if the network clearly loses much of its lead over guessing, in all or in one
    class. It is tolerated only if the network still tells the classes apart: a mirror image may well turn
    one class into another that the network has not yet learnt to tell from it. For that second test,
    `labels` and `augmented` may go on with further images.
    """
    held_out = labels[: len(plain)]
    before, after = (_lead(held_out, logits) for logits in (plain, augmented[: len(plain)]))
    kept = after.mean() >= _KEPT_IN_ALL * before.mean()
    lost = _KEPT_IN_A_CLASS * before - after
    classes = (held_out == label for label in np.unique(held_out))
    if (not kept and _clearly_positive(before - after)) or any(
        _clearly_positive(before[own]) and _clearly_positive(lost[own]) for own in classes
    ):
        return "harmful"
    has_learnt = _clearly_positive(before, _SIGMAS_APART)
    return "tolerated" if kept and has_learnt and _tells_classes_apart(labels, augmented) else "undecided"


def _lead(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Returns how much likelier the network finds each image's class than it does on average."""
    chances = softmax(logits)
    return (chances - chances.mean(0))[np.arange(len(labels)), labels]


def _clearly_positive(values: np.ndarray, sigmas: float = _SIGMAS) -> bool:
    return len(values) > sigmas and bool(values.mean() > sigmas * values.std(ddof=1) / len(values) ** 0.5)


def _tells_classes_apart(labels: np.ndarray, logits: np.ndarray) -> bool:
    """Says whether, for classes a and b, logit a less logit b is clearly higher on images of a than of b.

    Among many classes a few pairs are always alike. Those pass, unless many images lie in pairs that the
    network confuses with each other alone, as it would two mirror images.
    """
    counts = np.bincount(labels, minlength=logits.shape[1])
    present = np.flatnonzero(counts > 1)
    if counts[present].sum() < (1 - MOST_DOUBTFUL) * len(labels) or len(present) < 2:
        return False
    margins, chances = logits[np.arange(len(labels)), labels, None] - logits, softmax(logits)
    members = [np.flatnonzero(labels == label) for label in present]
    mean = np.array([margins[own].mean(0) for own in members])[:, present]
    variance = np.array([margins[own].var(0, ddof=1) / len(own) for own in members])[:, present]
    gap, error = mean + mean.T, np.sqrt(variance + variance.T)
    # With a few images a class, only a wide gap can be seen at all.
    alike = gap <= np.where(gap > _WIDE_MARGIN, _SIGMAS_APART / 2, _SIGMAS_APART) * error
    np.fill_diagonal(alike, False)
    answers = np.array([chances[own].mean(0) for own in members])[:, present]
    within_pair = answers + answers.diagonal()[:, None] > _MOSTLY
    locked = (alike & within_pair & within_pair.T).any(1)
    return bool(
        alike.sum() <= _MOST_ALIKE * len(present) * (len(present) - 1)
        and counts[present][locked].sum() <= MOST_DOUBTFUL * len(labels)
    )
