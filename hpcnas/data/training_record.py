"""The record of the images that a saved model was trained on."""

from pathlib import Path

import numpy as np


def make(folder: Path, indices: np.ndarray, earlier: str | None) -> bytes:
    """Returns the record of these images of a cache entry, added to the record in the file `earlier`."""
    hashes = np.load(folder / "records.npy")["hash"][indices].tobytes()
    return bytes(hashes) + (Path(earlier).read_bytes() if earlier else b"")


def find(folder: Path, path: str) -> np.ndarray:
    """Returns a mask of the images of a cache entry that the record in the file `path` holds."""
    return np.isin(np.load(folder / "records.npy")["hash"], np.fromfile(path, "<u8"))
