"""Finds the pairs of signatures that are unusually close, in time about linear in their number.

The signatures are halved again and again along random directions, and only those that end in the same leaf
are compared: a forest of random projection trees. All sums are of whole numbers that float32 holds exactly,
and no sort has ties, so every machine finds the same pairs.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from hpcnas.data.thumbnails import UNIT

_LEAF = 128
_NEARBY = 4
_CHUNK_DISTANCES = 2**17
_CHUNK_ROWS = 2**13


class Spacing(NamedTuple):
    """Says how far each signature lies from its neighbours, in the most crowded of its leaves."""

    nearby: np.ndarray
    """The distance within which it has a few neighbours."""
    quarter: np.ndarray
    """The distance within which it has a quarter as many neighbours as within `usual`."""
    usual: np.ndarray
    """The distance that is usual between signatures like this one: by default, the median in its leaf."""

    def unlikely(self, steps: np.ndarray | float) -> np.ndarray:
        """Returns a distance within which a signature seldom has a neighbour by chance.

        The step from `usual` in to `quarter` leaves one neighbour in four. This takes more such `steps`.
        """
        step = self.quarter / np.maximum(self.usual, 1 / UNIT)
        return self.quarter * np.minimum(step**steps, 0.62)


class Pairs(NamedTuple):
    """Holds pairs of images, as the indices `one[i]` and `other[i]`."""

    one: np.ndarray
    other: np.ndarray
    distance: np.ndarray
    """The distance between the two signatures, as a share of their length."""
    spacings: np.ndarray
    """[pairs, 3]: the lesser of the two signatures' `Spacing`."""

    @property
    def spacing(self) -> Spacing:
        return Spacing(*self.spacings.T)

    def where(self, mask: np.ndarray | slice) -> Pairs:
        """Returns the pairs that a mask, a slice or some indices select."""
        return Pairs(*(column[mask] for column in self))


def close_pairs(
    signatures: np.ndarray,
    reach: Callable[[Spacing], np.ndarray],
    alike: np.ndarray | int = _LEAF,
    partners: int = 6,
) -> tuple[Pairs, Spacing]:
    """Returns the pairs that are within reach of each other, the closest first, and all the spacings.

    Args:
        signatures: One in each row. A row of zeros pairs with nothing.
        reach: Gives how far each signature reaches.
        alike: For each signature, the neighbour whose distance is `usual`, if that comes before the median.
        partners: The most pairs that one signature starts in one leaf. A few connect a set of any size.
    """
    all_spacings = np.full((len(signatures), 3), np.inf)
    kept = np.flatnonzero(signatures.any(axis=1))
    alike, count = np.broadcast_to(alike, len(signatures))[kept], len(kept)
    if count < 2:
        return Pairs(kept[:0], kept[:0], np.zeros(0), np.zeros((0, 3))), Spacing(*all_spacings.T)
    signatures, spacings = signatures[kept], all_spacings[kept]
    random = np.random.RandomState(0)
    keys, squares = np.zeros(0, int), np.zeros(0, np.float32)
    # Each tree finds about half of the farthest pairs. Small data can afford more trees.
    for _ in range(1 if count <= _LEAF else min(16, max(4, 400_000 // count))):
        found = [(keys, squares)]
        for leaves, within in _squared_distances(signatures, _leaves(signatures, random)):
            # One tree may put a signature among strangers, so the most crowded of its leaves counts.
            spacings[leaves] = least = np.minimum(spacings[leaves], _spacings(within, alike[leaves]))
            limits = reach(Spacing(*least.transpose(2, 0, 1)))
            one, other, square = _nearest_later(leaves, within, np.square(UNIT * limits), partners)
            found.append((one * count + other, square))
        keys, squares = map(np.concatenate, zip(*found, strict=True))
        keys, first = np.unique(keys, return_index=True)
        squares = squares[first]

    one, other = np.divmod(keys, count)
    distance = np.sqrt(squares, dtype=float) / UNIT
    limits = reach(Spacing(*spacings.T))
    pairs = Pairs(kept[one], kept[other], distance, np.minimum(spacings[one], spacings[other]))
    pairs = pairs.where((one != other) & (distance < np.minimum(limits[one], limits[other])))
    all_spacings[kept] = spacings
    return pairs.where(pairs.distance.argsort(kind="stable")), Spacing(*all_spacings.T)


def one_thread() -> AbstractContextManager[object]:
    """Keeps matrix products on one thread, since these are too small to gain from more."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def _leaves(signatures: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Returns the indices [leaves, size] of one tree. A few signatures occur twice, to fill the leaves."""
    count = len(signatures)
    depth = max(0, math.ceil(math.log2(count / _LEAF)))
    # Differences of signatures point where the data varies most, so that few close pairs are cut apart.
    ends = signatures[random.randint(count, size=(2, depth))].astype(np.float32)
    chunks = np.split(signatures, range(_CHUNK_ROWS, count, _CHUNK_ROWS))
    heights = np.hstack([(ends[0] - ends[1]) @ chunk.T.astype(np.float32) for chunk in chunks])
    order = np.arange(math.ceil(count / 2**depth) * 2**depth) % count
    for level in range(depth):
        keys = (heights[level][order].astype(np.int64) << 32 | order).reshape(2**level, -1)
        keys.partition(keys.shape[1] // 2)
        order = keys.ravel() & 0xFFFFFFFF
    return np.sort(order.reshape(2**depth, -1))


def _squared_distances(signatures: np.ndarray, leaves: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields a few leaves at a time, with the squared distances [leaves, size, size] within them."""
    step = max(1, _CHUNK_DISTANCES // leaves.shape[1] ** 2)
    for start in range(0, len(leaves), step):
        points = signatures[leaves[start : start + step]].astype(np.float32)
        squares = np.vecdot(points, points)
        distances = points @ (-2 * points).transpose(0, 2, 1)
        distances += squares[:, None]
        distances += squares[..., None]
        yield leaves[start : start + step], distances


def _spacings(squares: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Returns the `Spacing` [leaves, size, 3] of each signature within its leaf."""
    usual = np.minimum(alike, squares.shape[1] // 2)
    nearby = np.minimum(usual, _NEARBY)
    ranks = np.stack([nearby, np.maximum(nearby, usual // 4), usual], axis=2)
    return np.sqrt(np.take_along_axis(np.sort(squares), ranks, axis=2), dtype=float) / UNIT


def _nearest_later(
    leaves: np.ndarray, squares: np.ndarray, limits: np.ndarray, partners: int
) -> tuple[np.ndarray, ...]:
    """Pairs each signature with the nearest few that come after it in its leaf and lie within its limit."""
    size = leaves.shape[1]
    close = squares < limits.astype(np.float32)[..., None]
    close &= ~np.tri(size, dtype=bool)
    cells = np.flatnonzero(close)
    cells = cells[np.lexsort((squares.ravel()[cells], cells // size))]
    rows = cells // size
    cells = cells[np.arange(len(rows)) - rows.searchsorted(rows) < partners]
    leaf, row, column = np.unravel_index(cells, squares.shape)
    return leaves[leaf, row], leaves[leaf, column], squares[leaf, row, column]
