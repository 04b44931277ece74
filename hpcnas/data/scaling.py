"""The scale that turns pixel values into the network's input. It is fitted on the training images."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcnas.data.preprocessing import Preprocessing


@dataclass(frozen=True)
class Scaling:
    """The network sees (pixel - mean) / std, channel by channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def constants(self) -> np.ndarray:
        """Packs the scale into one array for `scale`, so that compiled programs take it as an argument."""
        return np.array([self.mean, np.reciprocal(self.std, dtype=float)], np.float32)

    def unstandardised(self) -> "Scaling":
        """Returns the scale on which pixels run from 0 to 1, which one paper's recipe asks for."""
        return Scaling((0.0,) * len(self.mean), (255.0,) * len(self.mean))


def scale(pixels: Any, constants: Any) -> Any:
    """Scales a NumPy or JAX array [..., channels] to the network's float32 input."""
    return (pixels - constants[0]) * constants[1]


class Fitted(NamedTuple):
    preprocessing: Preprocessing
    scaling: Scaling
    notes: tuple[str, ...]


def fit(images: np.ndarray, records: np.ndarray, train: np.ndarray, preprocessing: Preprocessing) -> Fitted:
    """Fits the scale to the images with the indices `train`."""
    mean = records["mean"][train].mean(axis=0)
    variance = records["mean_square"][train].mean(axis=0) - mean**2
    std = np.sqrt(np.where(variance > 1e-6, variance, 1))  # a constant channel must not divide by zero
    return Fitted(preprocessing, Scaling(tuple(mean.tolist()), tuple(std.tolist())), ())
