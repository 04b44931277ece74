"""How images become the network's input, both in training and with a saved model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hpcnas.data import arrays, values


@dataclass(frozen=True)
class Preprocessing:
    """Saved with every model, so the meaning of a field must never change."""

    height: int
    width: int
    channels: int
    value_range: tuple[float, float] | None = None
    """Black and white for pixels that are not 8-bit. None: 0..1, 0..255 or 0..65535, by their type."""

    def __post_init__(self) -> None:
        if self.value_range is not None:
            object.__setattr__(self, "value_range", tuple(self.value_range))  # JSON gives a list

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def read_file(self, path: str | Path) -> np.ndarray:
        """As uint8 [H, W, C]. Raises InputError, naming the file, if it is unreadable."""
        from hpcnas.data import pictures

        return pictures.read(path, self.shape, self.value_range)

    def convert_arrays(self, array: ArrayLike) -> np.ndarray:
        """A batch of images, or a single one, in any layout and size, as uint8 [n, H, W, C]."""
        images = arrays.as_array(array, "images")
        if self._is_one_image(images.shape):
            images = images[None]
        return np.concatenate([np.empty((0, *self.shape), np.uint8), *self.convert_in_chunks(images)])

    def convert_in_chunks(self, images: np.ndarray) -> Iterator[np.ndarray]:
        """A batch of any length, a few megabytes at a time."""
        from hpcnas.data import pictures

        images = arrays.channels_last(images)
        if not len(images):
            return
        scale = values.scale_of(images, self.value_range)
        for chunk in arrays.chunks(images):
            chunk = values.to_uint8(chunk, scale)
            if chunk.shape[1:] != self.shape:
                chunk = np.stack([pictures.fit(image, self.shape) for image in chunk])
            yield chunk

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        """Three axes are one image if an end of them can be its channels, and otherwise several grey ones."""
        if len(shape) != 3:
            return len(shape) == 2
        if self.channels == 1 and shape[1:] == (self.height, self.width):
            return False
        return shape[2] in (1, 3, 4, self.channels) or shape[0] == self.channels
