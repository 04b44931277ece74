"""Defines what every format is read into, before any image is decoded or resized."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from hpcnas.csv_text import printable

SPLITS = ("train", "val", "test")

# The names that people give the splits, in lower case.
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}


@dataclass(frozen=True)
class Part:
    """Holds images of one split, as an array in any layout or paths. Data with no splits is all `train`."""

    split: str
    images: np.ndarray | list[str]
    labels: ArrayLike
    groups: ArrayLike | None = None


@dataclass(frozen=True)
class Contents:
    """Holds all that a format's reader found, with notes for the user."""

    parts: list[Part]
    class_names: tuple[str, ...] = ()
    """Names for the labels 0, 1, 2..., where the source has them."""
    notes: tuple[str, ...] = ()


def labelled_files(parts: Iterable[Part]) -> Iterator[tuple[str, str]]:
    """Yields each file with its label, from parts that hold files and not arrays."""
    for part in parts:
        yield from zip(cast(list[str], part.images), cast(list[str], part.labels), strict=True)


def examples(items: Iterable[object], most: int = 3) -> str:
    """Lists the first few items, for a message."""
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return printable(", ".join(map(str, items[:most]))) + more


def counted(remark: str, items: Sequence[object]) -> list[str]:
    """Returns a note with the number of items and the first few, or no note if there are none."""
    return [f"{remark}: {len(items):,} ({examples(items)})."] if items else []
