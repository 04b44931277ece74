"""Finds the images that are copies of each other, once, when a data set enters the cache.

Identical images have the same hash. For near copies, `thumbnails` gives each image a signature, `neighbours`
finds the unusually close ones, and `comparison` checks each such pair. File names can tell of copies too.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np

from hpcnas.data import comparison, groups, neighbours, origins, thumbnails
from hpcnas.data.neighbours import Pairs, Spacing

MOST_COPIES = 100  # different images that pairs may link into one set; more are often a chain

_CROWDED = 0.15  # a `Spacing.quarter` that seldom occurs outside a set of copies
_AMONG_PHOTOGRAPHS = (0.4, 0, 0.6)  # a `Spacing`, in which no pair counts as isolated

_COPIES = "copies.npy"
_SIGNATURES = "signatures.npy"

# What Roboflow, Augmentor and people's own scripts make of an original's file name.
_DERIVED_NAME = re.compile(
    r"(?P<roboflow>.+)\.rf\.[0-9a-f]{32}"
    r"|.+_original_(?P<augmentor>.+)\.\w+_[0-9a-f-]{36}"
    r"|(?P<script>.*\d)(?:[_ -]+(?:aug(?:mented)?|rot(?:ated)?|[hv]?flip(?:ped)?|mirror(?:ed)?)[_-]?\d*)+",
    re.IGNORECASE,
)


def write(folder: Path, images: np.ndarray, records: np.ndarray) -> None:
    """Adds to a new cache entry which of its images are copies, and their signatures."""
    labels = records["label"]
    with neighbours.one_thread():
        signatures = thumbnails.signatures(images, np.arange(len(images)))
        copies = find(images, labels, records["hash"], signatures)
    np.save(folder / _COPIES, groups.union(copies, _by_file_name(origins.files(folder), labels)))
    np.save(folder / _SIGNATURES, signatures)


def read(folder: Path) -> np.ndarray:
    """Returns, for each image, the index of the first of its copies."""
    return np.asarray(np.load(folder / _COPIES))


def read_signatures(folder: Path) -> np.ndarray:
    """Returns each image's signature."""
    return np.asarray(np.load(folder / _SIGNATURES, mmap_mode="r"))


def find(images: np.ndarray, labels: np.ndarray, hashes: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Returns, for each image, the index of the first of its copies."""
    everyone = np.arange(len(images))
    identical = groups.by_value(hashes)
    distinct = identical == everyone
    reach = partial(_reach, 0.25 if len(images) <= 20_000 else 0.15)
    largest = _largest_sets(labels, distinct)
    candidates, spacing = neighbours.close_pairs(signatures * distinct[:, None], reach, largest)
    # However small a class is, images that all look alike are what it looks like, unless it is just a pair.
    all_but_one = np.maximum(np.bincount(labels, distinct)[labels] - 1, 2)
    near = _without_chains(_confirmed(images, labels, candidates), np.minimum(largest, all_but_one))
    near = groups.union(near, _large_sets(images, labels, signatures, spacing.quarter < _CROWDED))

    # An empty tile that makes up much of its class is what that class looks like, and no single original.
    sizes = np.bincount(identical, minlength=len(images))
    common = np.flatnonzero((sizes > 1) & (10 * sizes > np.bincount(labels)[labels]))
    blank = groups.touching(identical, common[thumbnails.are_blank(images, common)])
    return groups.union(near, np.where(blank, everyone, identical))


def _without_chains(links: Pairs, largest: np.ndarray) -> np.ndarray:
    """Returns the sets that the links make, after cutting the longer links of each set that is too large."""
    while True:
        sets = groups.connect(np.arange(len(largest)), links.one, links.other)
        too_large = (np.bincount(sets)[sets] > largest[sets])[links.one]
        if not too_large.any():
            return sets
        # Real copies within such a set are much closer to each other than its longest link is long.
        longest = np.zeros(len(sets))
        np.maximum.at(longest, sets[links.one], links.distance)
        links = links.where(~too_large | (2 * links.distance < longest[sets[links.one]]))


def _large_sets(
    images: np.ndarray, labels: np.ndarray, signatures: np.ndarray, crowded: np.ndarray
) -> np.ndarray:
    """Returns the sets of so many copies that no pair in them stands out from its neighbours.

    Such a set is a cluster of `crowded` signatures that is a small part of its class, and no chain: most of
    its images are copies of its first.
    """
    everyone, among = np.arange(len(images)), np.flatnonzero(crowded)
    links, _ = neighbours.close_pairs(
        signatures[among], lambda spacing: np.full_like(spacing.usual, _CROWDED), partners=1
    )
    clusters = groups.connect(everyone, among[links.one], among[links.other])
    sizes = np.bincount(clusters)[clusters]
    members = np.flatnonzero(
        (sizes > MOST_COPIES // 2) & (4 * sizes <= np.bincount(labels)[labels[clusters]])
    )

    # About a dozen of each cluster are compared, as strictly as if they were among varied photographs.
    tried = members[np.random.RandomState(0).rand(len(members)) * sizes[members] < 12]
    first = clusters[tried]
    distance = np.linalg.norm(signatures[tried] - signatures[first], axis=1) / thumbnails.UNIT
    pairs = Pairs(first, tried, distance, np.tile(_AMONG_PHOTOGRAPHS, (len(tried), 1)))
    votes = np.bincount(first, comparison.are_copies(images, labels, pairs) - 0.7, len(images))
    return np.where(votes[clusters] > 0, clusters, everyone)


def _reach(strictest: float, spacing: Spacing) -> np.ndarray:
    """Returns how far off a copy's signature may lie, which is less where similar images crowd together.

    The second term finds sets so large that the `nearby` signature is itself a copy. In large data it is
    stricter, since comparing the many similar pairs that it lets through would take most of the time.
    """
    nearby, _, usual = spacing
    reach = np.maximum(0.7 * nearby, usual * (usual - 0.2).clip(strictest, 0.55))
    return np.maximum(reach, spacing.unlikely(comparison.FEWEST_STEPS))


def _confirmed(images: np.ndarray, labels: np.ndarray, pairs: Pairs) -> Pairs:
    """Returns enough of the pairs that are copies to connect every set, comparing the closest first."""
    sets = np.arange(len(images))
    confirmed = np.zeros(len(pairs.one), bool)
    waiting = np.arange(len(pairs.one))
    while len(waiting):
        _, closest = np.unique(pairs.one[waiting], return_index=True)
        batch = pairs.where(waiting[closest])
        confirmed[waiting[closest]] = copies = comparison.are_copies(images, labels, batch)
        sets = groups.connect(sets, batch.one[copies], batch.other[copies])
        waiting = np.delete(waiting, closest)
        waiting = waiting[sets[pairs.one[waiting]] != sets[pairs.other[waiting]]]
    return pairs.where(confirmed)


def _largest_sets(labels: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Returns how large each image's set may be. What most of a class looks like is no single original."""
    return (np.bincount(labels, counted)[labels] // 2).clip(comparison.SMALL_CLASS, MOST_COPIES).astype(int)


def _by_file_name(files: list[str | int], labels: np.ndarray) -> np.ndarray:
    """Returns the groups of files in one class whose names say that they were made from one original."""
    everyone = np.arange(len(files))
    names = [file.rpartition("/")[2].rsplit(".", 1)[0] for file in files if isinstance(file, str)]
    matches = list(map(_DERIVED_NAME.fullmatch, names))
    if len(names) < len(files) or not any(matches):
        return everyone
    originals = [
        match[match.lastindex or 0] if match else name for name, match in zip(names, matches, strict=True)
    ]
    first: dict[tuple[int, str], int] = {}
    keys = zip(labels.tolist(), originals, strict=True)
    sets = np.array([first.setdefault(key, index) for index, key in enumerate(keys)])
    derived = groups.touching(sets, np.array([match is not None for match in matches]))
    plausible = np.bincount(sets)[sets] <= _largest_sets(labels, np.ones(len(files)))
    return np.where(derived & plausible, sets, everyone)
