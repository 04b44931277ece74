"""Arrays that a worker leaves beside a full training's weights, since they are too large for the journal."""

import io
from pathlib import Path
from typing import Literal

import numpy as np

from hpcnas.atomic import write_atomically

Kind = Literal["val", "test", "examples", "frozen"]
"""The logits of the validation images, those of the test images, or some scaled and augmented images.

"frozen" has the test images' logits too, where they have followed from a frozen backbone's features.
"""

EXAMPLES = 24


def path_of(weights: str | Path, kind: Kind) -> Path:
    """Returns the file of the array that belongs to this file of weights."""
    return Path(weights).with_suffix(f".{kind}.npy")


def store(weights: str | Path, kind: Kind, array: np.ndarray) -> None:
    content = io.BytesIO()
    np.save(content, array)
    write_atomically(path_of(weights, kind), content.getvalue())


def read(weights: str | Path, kind: Kind) -> np.ndarray | None:
    """Returns the array, or None if it is missing or cut short. A trainer of the user's own leaves none."""
    try:
        return np.load(path_of(weights, kind))
    except FileNotFoundError, EOFError, ValueError:
        return None


def example_indices(train: np.ndarray) -> np.ndarray:
    """Returns the training images that serve as examples: evenly spaced, and so of many classes."""
    return train[np.linspace(0, len(train) - 1, min(EXAMPLES, len(train))).astype(int)]
