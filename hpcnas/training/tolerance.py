"""Whether an augmentation keeps the images' classes, judged by a network that was trained without it."""

import numpy as np

from hpcnas.training.inference import softmax

_KEPT_IN_ALL = 0.8
_KEPT_IN_A_CLASS = 0.6
_SIGMAS = 4


def tolerated(labels: np.ndarray, plain: np.ndarray, changed: np.ndarray) -> bool:
    """From the logits of some images, and of the same images augmented."""
    before, after = (_lead(labels, logits) for logits in (plain, changed))
    if not _clearly_positive(before):  # it has learnt nothing, so it cannot tell
        return False
    # A few classes, such as arrows or the letters b and d, are enough to rule mirroring out.
    lost = _KEPT_IN_A_CLASS * before - after
    classes = (labels == label for label in np.unique(labels))
    harmed = any(_clearly_positive(before[own]) and _clearly_positive(lost[own]) for own in classes)
    return not harmed and bool(after.mean() >= _KEPT_IN_ALL * before.mean())


def _lead(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """How much likelier it finds each image's class than it does on average."""
    chances = softmax(logits)
    return (chances - chances.mean(0))[np.arange(len(labels)), labels]


def _clearly_positive(values: np.ndarray) -> bool:
    return len(values) > _SIGMAS and bool(values.mean() > _SIGMAS * values.std(ddof=1) / len(values) ** 0.5)
