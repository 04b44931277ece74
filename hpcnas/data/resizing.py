"""Resizes one image bilinearly at its full depth, without spreading missing data into its neighbours."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from hpcnas.data import arrays, values

_COMMON_FILLERS = (-99999, -32768, -32767, -9999)


class Target(NamedTuple):
    """Gives the size and type to bring images to, and whether padding keeps their proportions."""

    height: int
    width: int
    channels: int
    dtype: str
    pad: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


def resize(pixels: np.ndarray, target: Target, no_data: float | None = None, factor: float = 1) -> np.ndarray:
    """Brings pixels [h, w, C] to the target's size and type, and multiplies them by `factor`."""
    height, width = _fitted_size(pixels.shape[:2], target) if target.pad else target.shape[:2]
    if pixels.dtype == np.uint8:
        no_data = None  # 8-bit images keep all of their values
    elif target.dtype == "uint8":  # rounding first makes equal values give equal results in every type
        rows = (values.as_floats(rows, no_data) * factor for rows in arrays.chunks(pixels))
        pixels, factor = np.concatenate([values.to_type(part, "uint8") for part in rows]), 1

    if target.dtype == "uint8":
        resized = pixels if pixels.shape[:2] == (height, width) else _resize_bytes(pixels, height, width)
    elif pixels.shape[:2] == (height, width):
        resized = (values.as_floats(pixels, no_data) * factor).astype(target.dtype, copy=False)
    else:
        planes = [_resize_plane(plane, height, width, no_data) for plane in np.moveaxis(pixels, 2, 0)]
        resized = (np.dstack(planes) * factor).astype(target.dtype)
    if resized.shape == target.shape:
        return resized
    padded = np.full(target.shape, 0 if target.dtype == "uint8" else np.nan, target.dtype)
    top, left = round((target.height - height) / 2), round((target.width - width) / 2)
    padded[top : top + height, left : left + width] = resized
    return padded


def _fitted_size(size: tuple[int, ...], target: Target) -> tuple[int, int]:
    """Returns the largest size of the same proportions that fits, rounded as by Pillow's ImageOps.pad."""
    height, width = size
    if width * target.height > target.width * height:
        return max(1, round(height / width * target.width)), target.width
    return target.height, max(1, round(width / height * target.height))


def _resize_bytes(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    if pixels.shape[2] == 3:
        return _bilinear(pixels, height, width)
    return np.dstack([_bilinear(plane, height, width) for plane in np.moveaxis(pixels, 2, 0)])


def _resize_plane(plane: np.ndarray, height: int, width: int, no_data: float | None) -> np.ndarray:
    """Averages the known pixels only. A pixel is missing afterwards if most of what it covers was."""
    sample = values.as_floats(values.some_pixels(plane[None, ..., None]), no_data).ravel()
    ordered = np.sort(sample[~np.isnan(sample)])
    filler = _filler(ordered)
    rest = ordered[ordered != filler]
    # Pillow has only float32, which would round a small signal on a large offset away.
    offset = float(rest[len(rest) // 2]) if len(rest) and rest[0] * rest[-1] > 0 else 0.0

    narrowed = []  # a few rows at a time, so that a huge image is never copied whole
    for rows in arrays.chunks(plane):
        floats = values.as_floats(rows, no_data)
        missing, filled = np.isnan(floats), floats == filler
        layers = np.where(missing | filled, 0, floats - offset).astype(np.float32), missing, filled
        narrowed.append([_bilinear_layer(layer, len(rows), width) for layer in layers])
    total, missing, filled = (
        _bilinear_layer(np.concatenate(layer), height, width).astype(float)
        for layer in zip(*narrowed, strict=True)
    )
    known = 1 - missing - filled
    absent = np.where(filled > missing, filler, np.nan)
    return np.where(known >= 0.5, total / np.maximum(known, 0.5) + offset, absent)


def _filler(ordered: np.ndarray) -> float:
    """Finds an untagged no-data value, one that fills an area and lies far from the rest, or returns NaN."""
    for extreme in ordered[:1].tolist() + ordered[-1:].tolist():
        rest = ordered[ordered != extreme]
        if 0.25 * len(ordered) <= len(rest) <= 0.99 * len(ordered):
            low, high = float(rest[len(rest) // 50]), float(rest[-1 - len(rest) // 50])
            width = high - low or float(rest[-1] - rest[0])
            gap = min(abs(extreme - low), abs(extreme - high))
            if 0 < 8 * width < gap or extreme in _COMMON_FILLERS:
                return extreme
    return np.nan


def _bilinear_layer(layer: np.ndarray, height: int, width: int) -> np.ndarray:
    if not layer.any():
        return np.zeros((height, width), np.float32)
    return _bilinear(layer.astype(np.float32, copy=False), height, width)


def _bilinear(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
