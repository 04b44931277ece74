"""Draws seeded splits that keep the classes in proportion and every group on one side.

Everything here takes and gives sorted indices into the whole data set.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcnas.data.groups import touching
from hpcnas.data.options import DataOptions
from hpcnas.errors import InputError

SHARE = 0.1
MOST_VAL = 5_000
MOST_TEST = 10_000
FEWEST_UNSEEN = 10  # a score on fewer images than this, which a saved model has not seen, says nothing


class Splits(NamedTuple):
    """Holds the indices of the images in each split."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def split(
    labels: np.ndarray,
    groups: np.ndarray,
    given: np.ndarray,
    seen: np.ndarray,
    validated: np.ndarray,
    options: DataOptions,
) -> Splits:
    """Keeps the splits that the data has, and draws the missing ones from its training images.

    Args:
        labels: Each image's class.
        groups: Each image's group.
        given: The data's own split of each image: 0, 1 or 2.
        seen: A mask of the images that a saved model was trained on, which are never drawn.
        validated: A mask of the images on which it was chosen, which are never drawn for the test split.
        options: The sizes and the seed.
    """
    train, val, test = (np.flatnonzero(given == code) for code in range(3))
    share = round(SHARE * len(train))
    classes = int(np.count_nonzero(np.bincount(labels[train])))
    seen = touching(groups, seen)

    def draw(what: str, asked: int | None, usual: int, barred: np.ndarray, spare: int) -> np.ndarray:
        """Returns a mask over `train`. `spare` counts the splits that have yet to get their images."""
        _check_size(what, asked, classes, len(train) - spare * classes)
        size = usual if asked is None else asked
        if seen.any():
            unseen = int(np.sum(~seen[train]))
            _check_unseen(what, unseen, asked or spare * min(size, max(classes, FEWEST_UNSEEN)))
            size = asked or min(size, unseen // spare)
        pool = _Groups.shuffled(labels[train], groups[train], options.split_seed, options.format > 1)
        return pool.take(size, spare, barred[train], by_size=options.format > 1)

    def thin(what: str, pool: np.ndarray, size: int | None) -> np.ndarray:
        _check_size(what, size, classes, len(pool))
        return pool if size is None else sample(pool, labels, size, options.split_seed)

    # The test images come first, so that the sizes of the other splits never change them.
    if len(test):
        test = thin("test", test, options.test_size)
    else:
        known = seen | touching(groups, validated)
        barred = known | touching(groups, val)
        # Where the data's own validation split reaches into nearly every group, no test split can avoid it.
        if options.format == 1 or np.count_nonzero(~barred[train]) < (options.test_size or share):
            barred = known
        if has_earlier_val := bool((validated & ~seen)[train].any()):
            needed = options.test_size or min(share, max(classes, FEWEST_UNSEEN))
            _check_unseen("test", int(np.sum(~known[train])), needed)
        spare = 1 if len(val) or has_earlier_val else 2
        taken = draw("test", options.test_size, min(share, MOST_TEST), barred, spare)
        test, train = train[taken], train[~taken]

    if len(val):
        val = thin("validation", val, options.val_size)
    else:
        taken = draw("validation", options.val_size, min(share, MOST_VAL), seen, spare=1)
        val, train = train[taken], train[~taken]
    return Splits(thin("training", train, options.train_size), val, test)


def sample(pool: np.ndarray, labels: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Returns `size` of the pool's images, with the classes in proportion and at least one image of each."""
    if size >= len(pool):
        return pool
    alone = _Groups.shuffled(labels[pool], pool, seed, by_image=False)
    return pool[alone.take(size, spare=0, barred=np.zeros(len(pool), bool), by_size=False)]


def folds(
    pool: np.ndarray, labels: np.ndarray, groups: np.ndarray, seen: np.ndarray, k: int, options: DataOptions
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns the training and validation indices of each of k folds.

    Images that a saved model has seen train in every fold, and so does a group that holds most of the pool.
    """
    free = ~touching(groups, seen)[pool]
    if seen.any():
        _check_unseen("validation", int(free.sum()), k)
    sizes = np.bincount(groups[pool])
    without_largest = free & (2 * sizes[groups[pool]] <= len(pool))
    if options.format > 1 and np.count_nonzero(np.bincount(groups[pool[without_largest]])) >= k:
        free = without_largest

    shuffled = _Groups.shuffled(
        labels[pool[free]], groups[pool[free]], options.split_seed, options.format > 1
    )
    if not 2 <= k <= len(shuffled.size):
        raise InputError(f"Cannot make {k} folds of this data. Ask for 2 to {len(shuffled.size):,}.")
    fold = np.full(len(pool), -1)
    fold[free] = shuffled.deal(k, by_size=options.format > 1)
    return [(pool[fold != index], pool[fold == index]) for index in range(k)]


def _check_size(what: str, size: int | None, least: int, most: int) -> None:
    if size is not None and not least <= size <= most:
        raise InputError(f"Cannot take {size:,} {what} images from this data. Ask for {least:,} to {most:,}.")


def _check_unseen(what: str, unseen: int, needed: int) -> None:
    if unseen < needed:
        used = "trained or validated" if what == "test" else "trained"
        raise InputError(
            f"Cannot set {what} images aside: that needs {needed:,} images that the saved model was not "
            f"{used} on, and {unseen:,} are left. Add new images, or give the data its own validation and "
            "test splits."
        )


@dataclass(frozen=True)
class _Groups:
    """Holds the groups of some images, numbered at random. An image without a group is one by itself.

    Without `by_size`, the methods disregard how large a group is, as runs of format 1 need them to.
    """

    labels: np.ndarray  # [images]
    group: np.ndarray  # [images]
    size: np.ndarray  # [groups]
    stratum: np.ndarray  # [groups] the rarest class in the group, which is the hardest to share out

    @classmethod
    def shuffled(cls, labels: np.ndarray, groups: np.ndarray, seed: int, by_image: bool) -> _Groups:
        """Numbers the images' groups in an order that depends only on the seed.

        With `by_image`, a group has its first image's place in a shuffle of all the images. Another
        resolution may find a few more copies, and those then leave the other groups in their order.
        """
        _, first, number = np.unique(groups, return_index=True, return_inverse=True)
        # Unlike default_rng, RandomState gives the same numbers in every version of NumPy.
        places = np.random.RandomState(seed).permutation(len(groups) if by_image else len(first))
        group = (places[first].argsort().argsort() if by_image else places)[number]
        rarity = np.bincount(labels).argsort(kind="stable").argsort()
        stratum = np.full(len(first), len(rarity))
        np.minimum.at(stratum, group, rarity[labels])
        return cls(labels, group, np.bincount(group), stratum)

    def take(self, size: int, spare: int, barred: np.ndarray, by_size: bool) -> np.ndarray:
        """Returns a mask of `size` images, or as near as whole groups allow, and none that is `barred`.

        The `spare` largest groups of each class stay behind. Each class that has any more gives at least one.
        """
        totals = np.bincount(self.stratum, self.size)
        is_barred = np.bincount(self.group, barred) > 0
        free = np.ones(len(self.size), bool)
        for _ in range(spare):
            # A barred group trains anyway, so it can be the one that stays behind for training.
            priority = self.size * by_size + is_barred * len(self.group)
            free[self._one_of_each_class(free, priority, highest=True)] = False
            free &= ~is_barred

        # A group that is far more than its stratum's share is only taken as a last resort.
        share = totals[self.stratum] * size / len(self.group)
        excess = np.where(by_size & (self.size > np.maximum(2 * share, 1)), self.size, 0)
        needed = self._one_of_each_class(free, excess, highest=False)

        # How far through its stratum each group lies: any prefix in that order is in proportion.
        counted = np.where(is_barred | (excess > 0) | (by_size & ~free), 0, self.size)
        turn = np.ones(len(free), np.int8)
        if by_size:
            counted[needed], turn[needed] = self.size[needed], 0
            # Once the next group would overshoot the share, single images come first, and fill it exactly.
            turn[(turn > 0) & (self.size > 1) & (self._running_totals(counted, turn) > share)] = 2
        position = (self._running_totals(counted, turn) - counted / 2) / totals[self.stratum] + excess
        position[needed] = -1

        queue = np.flatnonzero(free)[position[free].argsort(kind="stable")]
        count = np.searchsorted(self.size[queue].cumsum() - self.size[queue] / 2, size)
        taken = np.zeros(len(free), bool)
        taken[queue[: max(int(count), len(needed))]] = True
        return taken[self.group]

    def deal(self, k: int, by_size: bool) -> np.ndarray:
        """Returns each image's fold. Groups are dealt out stratum by stratum, the largest first."""
        order = np.lexsort((-self.size, self.stratum))
        fold = np.empty(len(order), int)
        if not by_size or self.size.max() == 1:
            fold[order] = np.arange(len(order)) % k
            return fold[self.group]

        # Each group goes to the fold with the fewest images of its stratum, and then with the fewest in all.
        loads = [(0, 0, index) for index in range(k)]
        for members in np.split(order, np.flatnonzero(np.diff(self.stratum[order])) + 1):
            loads = sorted((0, total, index) for _, total, index in loads)
            for group, size in zip(members.tolist(), self.size[members].tolist(), strict=True):
                in_stratum, total, fold[group] = loads[0]
                heapq.heapreplace(loads, (in_stratum + size, total + size, loads[0][2]))
        return fold[self.group]

    def _running_totals(self, sizes: np.ndarray, turn: np.ndarray) -> np.ndarray:
        """Returns the sum of `sizes` in each group's stratum, up to that group, in the order of `turn`."""
        order = np.lexsort((turn, self.stratum))
        sums = np.bincount(self.stratum, sizes)
        totals = np.empty(len(order))
        totals[order] = sizes[order].cumsum()
        return totals - (sums.cumsum() - sums)[self.stratum]

    def _one_of_each_class(self, among: np.ndarray, priority: np.ndarray, highest: bool) -> np.ndarray:
        """Returns, for each class, the group `among` these that has the highest or the lowest priority."""
        images = np.flatnonzero(among[self.group])
        sign = 1 if highest else -1
        keys = sign * (priority * len(among) + np.arange(len(among)))[self.group[images]]
        best = np.full(self.labels.max() + 1, absent := np.iinfo(np.int64).min)
        np.maximum.at(best, self.labels[images], keys)
        return np.unique(sign * best[best != absent] % len(among))
