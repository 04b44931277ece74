"""Finds images that are copies of each other."""

from pathlib import Path

import numpy as np


def write(folder: Path, images: np.ndarray, records: np.ndarray) -> None:
    """Adds to a new cache entry which of its images are copies."""
