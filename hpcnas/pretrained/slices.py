"""The files of frozen features. Each holds a slice of the images, and is whole or absent."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from hpcnas.architecture.blocks.backbone import Pooled
from hpcnas.atomic import write_atomically


def write(path: str, indices: np.ndarray, features: np.ndarray, parts: Sequence[Pooled]) -> None:
    """Stores each part of the features by itself, so that a head reads only its own."""
    columns = np.split(features, np.cumsum([part.width for part in parts])[:-1], axis=1)
    named = {_name(part): np.ascontiguousarray(own) for part, own in zip(parts, columns, strict=True)}
    write_atomically(Path(path), save(named | {"indices": np.ascontiguousarray(indices)}))


def images_in(paths: Iterable[str]) -> np.ndarray:
    """Returns the sorted indices of the images whose features these files hold."""
    found = [np.empty(0, int)]
    for path in paths:
        with safe_open(path, "numpy") as file:
            found.append(file.get_tensor("indices"))
    return np.unique(np.concatenate(found))


def read(paths: Iterable[str], indices: np.ndarray, parts: Sequence[Pooled]) -> np.ndarray:
    """Returns [images, features] for these sorted indices. Images that no file holds get NaN."""
    features = np.full((len(indices), sum(part.width for part in parts)), np.nan, np.float32)
    for path in paths:
        with safe_open(path, "numpy") as file:
            held = file.get_tensor("indices")
            if (wanted := np.isin(held, indices)).any():
                rows = np.hstack([file.get_tensor(_name(part))[wanted] for part in parts])
                features[indices.searchsorted(held[wanted])] = rows
    return features


def _name(part: Pooled) -> str:
    return f"{part.stage}.{part.statistic}"
