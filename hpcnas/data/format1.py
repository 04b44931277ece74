"""Decodes images as format 1 did, so that its runs continue and its models predict the same.

Format 1 brought every image to 8 bits, on one scale for all channels, and stretched it to one size.
Nothing here may change what it computes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from hpcnas.data import arrays, image_files, survey
from hpcnas.data.options import DataOptions
from hpcnas.data.pictures import Picture, UnreadableImage
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.errors import InputError

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class _Extent(NamedTuple):
    """Holds the lowest and highest value of deep pixels, and the white of their type."""

    low: float
    high: float
    white: float


_Found = tuple[survey.Facts, _Extent | None]


@dataclass(frozen=True)
class Format1Preprocessing(Preprocessing):
    """Converts images as the models of format 1 expect them."""

    format: ClassVar[int] = 1

    value_range: tuple[float, float] | None = None
    """Black and white for pixels that are not 8-bit. None: 0..1, 0..255 or 0..65535, by their type."""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("height", "width", "channels", "value_range")}

    @staticmethod
    def from_json(content: dict[str, Any]) -> Preprocessing:
        height, width, channels = (content[name] for name in ("height", "width", "channels"))
        value_range = content.get("value_range")
        return Format1Preprocessing(height, width, channels, value_range=value_range and tuple(value_range))

    def read_file(self, path: str | Path) -> np.ndarray:
        with image_files.open_file(path) as file:
            image = _load_upright(file, self.shape[:2])
            if not _is_deep(image):
                return self._fit(_in_channels(image, self.channels))
            deep = np.asarray(image)
            return self._fit(_to_uint8(deep, *self._black_and_white(deep))[..., None])

    def convert_in_chunks(self, images: np.ndarray, channel_axis: str) -> Iterator[np.ndarray]:
        images = _channels_last(images)
        if len(images):
            black, white = self._black_and_white(images)
            for chunk in arrays.chunks(images):
                yield np.stack([self._fit(image) for image in _to_uint8(chunk, black, white)])

    def _fit(self, pixels: np.ndarray) -> np.ndarray:
        picture = Picture(pixels, alpha=pixels.shape[2] in (2, 4))
        return self.resize(picture.in_channels(self.channels).pixels)

    def _black_and_white(self, pixels: np.ndarray) -> tuple[float, float]:
        if (extent := _measure(pixels)) is None:
            return 0, 255
        black, white = self.value_range or (0, extent.white)
        margin = (white - black) * (1 if self.value_range else 0.1)
        if extent.low < black - margin or extent.high > white + margin:
            raise InputError(
                f"The pixels run from {extent.low:g} to {extent.high:g}, but the network expects "
                f"{black:g} to {white:g}. Scale them as the training images were scaled."
            )
        return black, white


def inspect_files(files: list[str]) -> Iterator[_Found | None]:
    """Yields the facts and the extent of each file, or None if it is unreadable."""
    for path in files:
        try:
            with image_files.open_file(path) as file:
                image = file.pillow()
                facts = survey.Facts(*image_files.upright_size(image), 1)
                extent = _measure(np.asarray(image)) if _is_deep(image) else None
                if not extent and image.mode not in ("1", "L", "LA"):
                    colours = _in_channels(_load_upright(file, (128, 128)), 3)
                    facts = facts._replace(colour=Picture(colours).has_colour())
            yield facts, extent
        except UnreadableImage:
            yield None


def plan_files(found: list[_Found | None], options: DataOptions) -> tuple[Preprocessing, list[str]]:
    """Returns the preprocessing for what `inspect_files` found, and notes on what it changes."""
    if not (readable := [entry for entry in found if entry]):
        raise InputError(f"None of the {len(found):,} images is readable.")
    return _plan(readable, 3 if any(facts.colour for facts, _ in readable) else 1, options)


def plan_arrays(stacks: list[np.ndarray], options: DataOptions) -> tuple[Preprocessing, list[str]]:
    """Returns the preprocessing for the arrays of all splits, and notes on what it changes."""
    views = [_channels_last(stack) for stack in stacks]
    channels = survey.common_channels(stacks, views)
    return _plan(
        [(survey.Facts(view.shape[1], view.shape[2], 1), _measure(view)) for view in views], channels, options
    )


def _plan(found: list[_Found], channels: int, options: DataOptions) -> tuple[Preprocessing, list[str]]:
    sizes = survey.Survey()
    for facts, _ in found:
        sizes.add(facts, "")
    height, width, _, notes = survey.choose_size(sizes, options, may_pad=False)
    if value_range := _choose_range([extent for _, extent in found]):
        notes.append(f"Pixel values from {value_range[0]:g} to {value_range[1]:g} are scaled to 0 to 255.")
    return Format1Preprocessing(height, width, channels, value_range=value_range), notes


def _choose_range(extents: list[_Extent | None]) -> tuple[float, float] | None:
    """Returns None if the values fit their usual scales, and else the range to stretch over 0..255."""
    measured = [extent for extent in extents if extent]
    least = 0 if None in extents else 1 / 4
    for white in {extent.white for extent in measured}:
        low, high = _span([extent for extent in measured if extent.white == white])
        if low < 0 or high > white or 0 < high - low < least * white:
            low, high = _span(measured)
            return low, high if high > low else low + 1
    return None


def _span(extents: list[_Extent]) -> tuple[float, float]:
    return min(extent.low for extent in extents), max(extent.high for extent in extents)


def _measure(pixels: np.ndarray) -> _Extent | None:
    if pixels.dtype == np.uint8:
        return None
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise InputError("The pixels include NaN or infinity. Replace those values.")
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return _Extent(low, high, 65535)
    return _Extent(low, high, 1 if pixels.dtype.kind in "fb" and high <= 2 else 255)


def _to_uint8(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return ((pixels.astype(float) - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)


def _channels_last(images: np.ndarray) -> np.ndarray:
    first, middle, last = images.shape[1:] if images.ndim == 4 else (0, 0, 0)
    return arrays.channels_last(
        images, "first" if first != middle and (middle == last or first < last) else "last"
    )


def _load_upright(file: image_files.ImageFile, size: tuple[int, int]) -> Image.Image:
    image = file.load(size)
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _in_channels(image: Image.Image, channels: int) -> np.ndarray:
    if channels not in _MODES:
        raise InputError(f"An image file cannot hold the {channels} channels needed. Give arrays instead.")
    if channels in (1, 3) and image.has_transparency_data:
        return Picture(np.asarray(image.convert("RGBA")), alpha=True).in_channels(channels).pixels
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))
