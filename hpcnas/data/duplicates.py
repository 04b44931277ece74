"""Finds images that are copies of each other."""

from pathlib import Path

import numpy as np

from hpcnas.data import groups


def write(folder: Path, images: np.ndarray, records: np.ndarray) -> None:
    """Adds to a new cache entry which of its images are copies."""


def read(folder: Path, records: np.ndarray) -> np.ndarray:
    """Returns, for each image, the index of the first of its copies."""
    return groups.by_value(records["hash"])
