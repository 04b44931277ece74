"""Builds and merges groups of images that belong together. A group's number is its first image's index."""

import numpy as np


def by_value(values: np.ndarray) -> np.ndarray:
    """Returns the groups in which equal values belong together."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def connect(groups: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns the groups after joining that of image `one[i]` with that of `other[i]`, for every i.

    SciPy finds connected components too, but importing it takes longer than opening a data set.
    """
    groups = groups.copy()
    while (apart := groups[one] != groups[other]).any():
        one, other = one[apart], other[apart]
        ends = groups[one], groups[other]
        np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
        while ((shortened := groups[groups]) != groups).any():
            groups = shortened
    return groups


def union(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the smallest groups that divide neither `groups` nor `others`."""
    return connect(groups, np.arange(len(groups)), others)


def touching(groups: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns a mask of the images that share a group with one of `indices`, which may be a mask."""
    touched = np.zeros(groups.max() + 1, bool)
    touched[groups[indices]] = True
    return touched[groups]
