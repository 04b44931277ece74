"""Brings images to the size, channels and type that a network takes, in training and with a saved model."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hpcnas.data import arrays, values
from hpcnas.errors import InputError

if TYPE_CHECKING:
    from hpcnas.data.pictures import Picture

_CURE = "Scale it as they were scaled."


@dataclass(frozen=True)
class Preprocessing:
    """Converts images to a network's input. Every model saves it, so no field may change its meaning."""

    format: ClassVar[int] = 2

    height: int
    width: int
    channels: int
    dtype: str = "uint8"
    """The type of the cached images and of the ONNX input. Floats hold raw values, with NaN for no data."""
    pad: bool = False
    """Whether an image keeps its proportions, centred between borders of 0 (in floats, of NaN)."""
    channel_axis: str = "last"
    """Where the training arrays had their channels. It decides when a new array's shape cannot."""
    file_factors: dict[str, float] = field(default_factory=dict)
    """If the training files were of several types, what the values of each type are multiplied by."""
    training_range: values.ValueRange | None = None
    high_resolution: bool = False
    """Whether the size and the padding were chosen for pretrained networks, as they must be to fine-tune."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def to_json(self) -> dict[str, Any]:
        """Returns the fields as a model's card saves them."""
        return asdict(self)

    @staticmethod
    def from_json(content: dict[str, Any]) -> Preprocessing:
        """Reads what `to_json` wrote."""
        if saved := content["training_range"]:
            trained_on = values.ValueRange(tuple(saved["low"]), tuple(saved["high"]), saved["dimmest"])
            content = content | {"training_range": trained_on}
        return Preprocessing(**content)

    def read_file(self, path: str | Path) -> np.ndarray:
        """Returns the file as [H, W, C]. Raises InputError, naming it, if it is unreadable or off scale."""
        from hpcnas.data import image_files

        with image_files.open_file(path) as file:
            return self.convert_picture(file.decode(self.shape[:2]))

    def convert_picture(self, picture: Picture) -> np.ndarray:
        """Returns a decoded file as [H, W, C]."""
        kind, factor = picture.kind, self.file_factors.get(picture.kind, 1)
        picture = picture.in_channels(self.channels)
        if expected := self.training_range:
            sample = picture.sample() if factor == 1 else picture.sample() * factor
            problem = expected.mismatches(sample[None]).get(0)
            # Unlike an array's, a file's type tells a dark image from one with fewer bits.
            if kind == "8-bit" and not self.file_factors and min(expected.high) > 4 * 255:
                problem = expected.mismatch(sample)
            elif kind == "integer" and not expected.outside(sample[None]).any():
                problem = None
            if problem:
                raise InputError(f"its {problem}. {_CURE}")
        return self.resize(picture.pixels, picture.no_data, factor)

    def resize(self, pixels: np.ndarray, no_data: float | None = None, factor: float = 1) -> np.ndarray:
        """Brings pixels [h, w, C] to this size and type."""
        from hpcnas.data import resizing

        return resizing.resize(pixels, resizing.Target(*self.shape, self.dtype, self.pad), no_data, factor)

    def convert_arrays(self, array: ArrayLike) -> np.ndarray:
        """Returns a batch of images, or a single one, in any layout and size, as [n, H, W, C]."""
        images = self._as_batch(arrays.as_array(array, "images"))
        chunks = self.convert_in_chunks(images, self._channel_axis(images.shape))
        return np.concatenate([np.empty((0, *self.shape), self.dtype), *chunks])

    def convert_in_chunks(self, images: np.ndarray, channel_axis: str) -> Iterator[np.ndarray]:
        """Converts a batch of any length, a few megabytes at a time."""
        from hpcnas.data.pictures import Picture

        images, done = arrays.channels_last(images, channel_axis), 0
        for chunk in arrays.chunks(images, math.prod(self.shape) / math.prod(images.shape[1:])):
            if chunk.shape[3] != self.channels:
                chunk = np.stack(
                    [Picture.of_array(image).in_channels(self.channels).pixels for image in chunk]
                )
            if self.training_range and (problems := self.training_range.mismatches(chunk)):
                index, problem = min(problems.items())
                raise InputError(f"Image {done + index} is on another scale: its {problem}. {_CURE}")
            done += len(chunk)
            if chunk.shape[1:] != self.shape:
                yield np.stack([self.resize(image) for image in chunk])
            elif chunk.dtype == self.dtype == "uint8":
                yield chunk
            else:
                yield values.to_type(values.as_floats(chunk), self.dtype)

    def _as_batch(self, images: np.ndarray) -> np.ndarray:
        """Adds the axis that a single image, or a batch of signals, lacks."""
        shape, signal = images.shape, tuple(side for side in self.shape if side > 1)
        if 1 in self.shape[:2] and shape[1:] == signal and shape not in (self.shape, self.shape[:2]):
            return images.reshape(-1, *self.shape)
        if len(shape) != 3:
            return images[None] if len(shape) == 2 else images
        if self.channels == 1 and shape[1:] == (self.height, self.width):
            return images
        # Three axes are one image if an end of them can be its channels, and otherwise several grey ones.
        return images[None] if shape[2] in (1, 3, 4, self.channels) or shape[0] == self.channels else images

    def _channel_axis(self, shape: tuple[int, ...]) -> str:
        """Chooses the reading of a batch that best fits the network's own shape."""
        if len(shape) != 4:
            return "last"
        first, last = (*shape[2:], shape[1]), shape[1:]
        if self.shape in (first, last):
            return self.channel_axis if first == last else "first" if first == self.shape else "last"
        if (first[2] == self.channels) != (last[2] == self.channels):
            return "first" if first[2] == self.channels else "last"
        return arrays.guess_channel_axis(shape)
