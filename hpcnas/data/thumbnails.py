"""Shrinks images to the small grey thumbnails, and the signatures, by which copies are recognised.

The arithmetic is in float64 and the results are rounded to whole numbers, so that machines whose last bits
differ still find the same copies and draw the same splits.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from hpcnas.data import arrays, values

SIDE = 16
UNIT = 2000  # a signature's length: short enough that float32 holds every squared distance exactly
SIGNATURE_SIZE = 48
FEWEST_VALUES = 32  # smaller images resemble each other by chance

_FREQUENCIES = 46  # and up to two more, to complete their pairs
_CHUNK_VALUES = 2**17
_MOST_DEEP_CHANNELS = 8
_MOST_SAMPLED_PIXELS = 1024


def shape_of(images: np.ndarray) -> tuple[int, int]:
    """Returns the thumbnails' height and width, which are equal unless the images are long and thin."""
    height, width, _ = _as_pictures(images[:0]).shape[1:]
    short, long = sorted((height, width))
    if long <= 2 * short:
        return min(short, SIDE), min(short, SIDE)
    across = min(short, max(1, round(SIDE * math.sqrt(short / long))))
    along = min(long, SIDE**2 // across)
    return (across, along) if height < width else (along, across)


def make(images: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns a flat thumbnail of each of these images, with mean 0 and length 1, or all 0 if it is blank."""
    height, width = shape_of(images)
    result = np.empty((len(indices), height * width))
    for place, chunk in _chunks(images, indices):
        grey = _grey(chunk)
        narrow = grey.reshape(-1, grey.shape[2]) @ _averaging(grey.shape[2], width)
        small = _averaging(grey.shape[1], height).T @ narrow.reshape(len(grey), -1, width)
        result[place] = small.reshape(len(grey), -1)
    result -= result.mean(axis=1, keepdims=True)
    return _scaled_to(1, result)


def signatures(images: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns int16 [indices, SIGNATURE_SIZE]: how strong each low spatial frequency is in each image.

    These are magnitudes of the discrete cosine transform. Mirroring changes only their signs, and a quarter
    turn also swaps pairs of them, so without signs and with each pair in order they are the same for all
    eight orientations. It is the signs that say where things are, so a signature does not show its image.
    That of a blank or tiny image is zero.
    """
    result = np.zeros((len(indices), SIGNATURE_SIZE), np.int16)
    if math.prod(images.shape[1:]) < FEWEST_VALUES:
        return result
    basis, pairs = _cosines(*shape_of(images))
    step = _CHUNK_VALUES // SIDE**2
    for start in range(0, len(indices), step):
        strengths = np.abs(make(images, indices[start : start + step]) @ basis)
        one, other = strengths[:, :pairs], strengths[:, pairs : 2 * pairs]
        one[:], other[:] = np.maximum(one, other), np.minimum(one, other)
        result[start : start + step, : basis.shape[1]] = np.rint(_scaled_to(UNIT, strengths))
    return result


def are_blank(images: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns a mask of those of these images that are of one colour, but for three pixels at most."""
    blank = np.zeros(len(indices), bool)
    for place, chunk in _chunks(images, indices):
        pixels = np.nan_to_num(chunk).reshape(len(chunk), -1, chunk.shape[3])
        others = [(pixels != pixels[:, [corner]]).any(axis=2).sum(axis=1) for corner in (0, -1)]
        blank[place] = np.minimum(*others) <= min(3, pixels.shape[1] // 16)
    return blank


def orientations(height: int, width: int) -> np.ndarray:
    """Returns the orders of a flat thumbnail's pixels that mirror and turn it. The first changes nothing."""
    grid = np.arange(height * width).reshape(height, width)
    mirrored = [grid, grid[::-1], grid[:, ::-1], grid[::-1, ::-1]]
    turned = [order.T for order in mirrored] if height == width else []
    return np.array([order.ravel() for order in (*mirrored, *turned)])


def _chunks(images: np.ndarray, indices: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields as many of these images at a time as the processor caches, with their place in `indices`."""
    step = max(1, _CHUNK_VALUES // math.prod(images.shape[1:]))
    for start in range(0, len(indices), step):
        place = slice(start, start + step)
        yield place, _as_pictures(np.asarray(images)[indices[place]])
        arrays.release_pages(images)


def _as_pictures(images: np.ndarray) -> np.ndarray:
    """Lays the channels end to end where there are too few pixels to tell images apart, as in a spectrum."""
    count, height, width, channels = images.shape
    if height * width >= FEWEST_VALUES:
        return images
    return images.reshape(count, 1, height * width * channels, 1)


def _grey(images: np.ndarray) -> np.ndarray:
    if images.dtype != np.uint8:
        images = _without_outliers(images[..., :: math.ceil(images.shape[3] / _MOST_DEEP_CHANNELS)])
    channels = images.shape[3]
    if channels == 1:
        return images[..., 0].astype(float)
    # JPEG keeps luma better than any other mixture. Equal weights would make one-hot channels a blank image.
    weights = values.LUMA if channels == 3 else np.linspace(1, 2, channels)
    return (images.reshape(-1, channels).astype(float) @ weights).reshape(images.shape[:3])


def _without_outliers(images: np.ndarray) -> np.ndarray:
    """Scales each channel of each image by its quartiles, clips bright spots and fills in missing values.

    The quartiles are those of the distinct values, so a no-data value counts once, however much it covers.
    """
    planes = images.reshape(len(images), -1, images.shape[3]).transpose(0, 2, 1).astype(float, order="C")
    ordered = np.sort(planes[..., :: math.ceil(planes.shape[2] / _MOST_SAMPLED_PIXELS)])
    with np.errstate(all="ignore"):
        ranks = (np.diff(ordered, prepend=ordered[..., :1]) > 0).cumsum(axis=2)
        low, middle, high = (
            np.take_along_axis(ordered, (ranks >= np.rint(share * ranks[..., -1:])).argmax(2)[..., None], 2)
            for share in (0.25, 0.5, 0.75)
        )
        planes = (planes - middle) / np.where(high > low, high - low, 1)
        planes = np.where(np.abs(planes) < 100, planes.clip(-4, 4), 0)
    return planes.transpose(0, 2, 1).reshape(images.shape)


def _scaled_to(length: float, rows: np.ndarray) -> np.ndarray:
    """Scales each row in place. One that holds nothing but rounding errors becomes zero."""
    lengths = np.sqrt(np.vecdot(rows, rows))
    rows *= (length / np.where(lengths > 1e-6, lengths, np.inf))[:, None]
    return rows


@cache
def _averaging(size: int, smaller: int) -> np.ndarray:
    """Returns the matrix [size, smaller] that shrinks an axis by averaging over equal stretches of it."""
    covered = (np.linspace(0, size, smaller + 1) - np.arange(size)[:, None]).clip(0, 1)
    return np.diff(covered) * smaller / size


@cache
def _cosines(height: int, width: int) -> tuple[np.ndarray, int]:
    """Returns the lowest cosines [pixels, frequencies], and how many pairs of them a quarter turn swaps.

    The first of every pair come first, then the second of every pair, then the rest.
    """
    waves = sorted(np.ndindex(height, width), key=lambda wave: math.hypot(*wave))[1 : _FREQUENCIES + 1]
    paired = [(down, across) for down, across in waves if height == width and down < across]
    single = [(down, across) for down, across in waves if height != width or down == across]
    y, x = (np.pi * (np.arange(size) + 0.5) / size for size in (height, width))
    basis = []
    for down, across in (*paired, *(wave[::-1] for wave in paired), *single):
        cosine = np.outer(np.cos(down * y), np.cos(across * x)).ravel()
        # Low frequencies are the strongest in most images, but it is the detail that tells images apart.
        basis.append(cosine / np.linalg.norm(cosine) * math.hypot(down, across))
    return np.transpose(basis), len(paired)
