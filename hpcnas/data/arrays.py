"""Reads arrays of images in any of the usual layouts."""

import math
import mmap
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from hpcnas.errors import InputError

_CHUNK_VALUES = 2**21


def as_array(values: ArrayLike, what: str) -> np.ndarray:
    """Returns the values as an array. If they are ragged, the error calls them `what`."""
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"The {what} differ in shape. Give them all the same shape.") from error


def guess_channel_axis(shape: tuple[int, ...]) -> str:
    """Tells from the shape of a batch whether its channels come "first" or "last"."""
    if len(shape) != 4:
        return "last"
    _, first, middle, last = shape
    if first == middle:  # the sides of a square image
        return "last"
    if middle == last > 1:
        return "first"
    is_signal = first == 1 and last <= 16 and middle >= 8 * last
    return "last" if last <= 4 or is_signal or last <= first else "first"


def channels_last(images: np.ndarray, channel_axis: str | None = None) -> np.ndarray:
    """Returns a view as [N, H, W, C] of [N, H, W], [N, H, W, C] or [N, C, H, W]."""
    if images.dtype.kind not in "buif":
        raise InputError(f"The images must be an array of numbers, but their type is {images.dtype}.")
    if images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise InputError(
            f"The images have shape {images.shape}. "
            "Reshape them to (images, height, width) or (images, height, width, channels)."
        )
    if images.ndim == 3:
        return images[..., None]
    first = (channel_axis or guess_channel_axis(images.shape)) == "first"
    return np.moveaxis(images, 1, -1) if first else images


def chunks(array: np.ndarray, growth: float = 1) -> Iterator[np.ndarray]:
    """Yields slices of a few megabytes, or slices that will be that large once they grow by a factor."""
    step = max(1, int(_CHUNK_VALUES / max(1, math.prod(array.shape[1:]) * max(1, growth))))
    for start in range(0, len(array), step):
        yield array[start : start + step]
        release_pages(array)


def release_pages(array: np.ndarray) -> None:
    """Unmaps what has been read of a read-only file, which would otherwise count as this process's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array, np.memmap) and array.mode == "r" and isinstance(array.base, mmap.mmap):
        array.base.madvise(mmap.MADV_DONTNEED)
