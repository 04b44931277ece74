"""Finds lone pixels far outside the usual values, and tells a sensor's hot or dead pixels from a signal."""

from typing import Any

import numpy as np

LARGEST = 2  # pixels, in a square of 3x3; anything larger is an object

_SAMPLED_IMAGES = 1024
_SAMPLED_VALUES = 2**24
_FEWEST_IMAGES = 30  # with specks, to judge from
_LEAST_SHARE = 0.05  # of the images; rarer specks cost no accuracy, whatever they are
_SIGNIFICANCE = 1e-4  # for each of a dozen measurements


def find(outliers: Any) -> Any:
    """Marks the outliers [..., H, W, C], in NumPy or JAX, that have at most one other beside them."""
    return outliers & (neighbourhood_sum(outliers.astype(np.float32)) <= LARGEST)


def neighbourhood_sum(images: Any) -> Any:
    """Sums the 3x3 pixels around each pixel of images [..., H, W, C], in NumPy or JAX."""
    padded = images.__array_namespace__().pad(images, [(0, 0)] * (images.ndim - 3) + [(1, 1), (1, 1), (0, 0)])
    rows = padded[..., :-2, :, :] + padded[..., 1:-1, :, :] + padded[..., 2:, :, :]
    return rows[..., :-2, :] + rows[..., 1:-1, :] + rows[..., 2:, :]


def sample(train: np.ndarray, labels: np.ndarray, image_values: int) -> np.ndarray:
    """Chooses the training images to judge specks on. Each class gives as many, so that rare ones count."""
    shuffled = np.random.RandomState(0).permutation(train)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(by_class)) - np.searchsorted(labels[by_class], labels[by_class])
    count = min(_SAMPLED_IMAGES, _SAMPLED_VALUES // image_values)
    return np.sort(by_class[np.argsort(turns, kind="stable")[:count]])


def are_defects(outliers: np.ndarray, standard: np.ndarray, labels: np.ndarray) -> bool:
    """Tells whether the specks among a channel's outliers [n, H, W, 1] are common and unrelated to the class.

    It compares the classes in the specks' number, brightness, place, arrangement and surroundings.
    `standard` holds the channel's pixels, in standard deviations from the mean.
    """
    fewest = max(_FEWEST_IMAGES, _LEAST_SHARE * len(labels), 3 * len(np.unique(labels)))
    if outliers.any(axis=(1, 2, 3)).sum() < fewest:
        return False
    specks = find(outliers)
    counts = specks.sum(axis=(1, 2, 3))
    if np.count_nonzero(counts) < fewest:
        return False
    owners, y, x, _ = np.nonzero(specks)

    def mean(of_specks: np.ndarray) -> np.ndarray:
        return np.bincount(owners, of_specks, len(labels)) / np.maximum(counts, 1)

    y, x = y - y.mean(), x - x.mean()
    down, across = y - mean(y)[owners], x - mean(x)[owners]
    around = neighbourhood_sum(np.where(outliers, 0, np.nan_to_num(standard).clip(-3, 3)))
    measurements = (
        np.log1p(np.abs(standard[specks])),
        *(y, x, y * y, x * x, y * x),
        *(down * down, across * across, down * across),
        neighbourhood_sum(specks.astype(np.float32))[specks],
        around[specks] - around.mean(axis=(1, 2, 3))[owners],
    )
    return not _differ(counts, labels) and not any(
        _differ(mean(values)[counts > 0], labels[counts > 0]) for values in measurements
    )


def _differ(values: np.ndarray, labels: np.ndarray) -> bool:
    """Tells whether the classes differ in their mean value, by a one-way analysis of variance."""
    from scipy.special import fdtrc  # scipy.stats would take a second to import

    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or np.allclose(values, values[0], rtol=1e-9, atol=1e-9):
        return False
    means = (np.bincount(classes, values) / sizes)[classes]
    freedom = len(sizes) - 1, len(values) - len(sizes)
    ratio = (means.var() / freedom[0]) / max((values - means).var() / freedom[1], 1e-30)
    return bool(fdtrc(*freedom, ratio) < _SIGNIFICANCE)
