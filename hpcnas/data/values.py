"""Stores pixel values in the smallest type that keeps them, and tells when they are on another scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcnas.data import arrays

# Programs mark missing data with floats near the type's limit: netCDF with 9.97e36, GDAL with -3.4e38.
MISSING_FROM = 9e36
FINEST = 1e-35  # float32 cannot scale up smaller differences
_MEASURED_PIXELS = 1024  # of each image
_FEW = 0.02  # the share of an image's pixels that may be outliers
_MARGIN = 3  # how far new images may lie outside the training range, in widths of that range
_DIMMER = 1.5  # an image is suspect only if the dimmest training image is this much brighter

LUMA = np.array([0.299, 0.587, 0.114])  # the weights of red, green and blue in grey: ITU-R 601, as in JPEG
STORED_TYPES = ("uint8", "float32", "float64")


def as_floats(pixels: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Copies pixels into floats that hold them exactly, with NaN for infinities and missing data."""
    floats: np.ndarray = pixels.astype(np.float32 if np.can_cast(pixels.dtype, np.float32) else np.float64)
    if pixels.dtype.kind == "f":
        floats[np.abs(floats) > MISSING_FROM] = np.nan
    if no_data is not None and abs(no_data) <= MISSING_FROM:
        floats[floats == no_data] = np.nan
    return floats


def stored_type(images: np.ndarray, no_data: float | None = None) -> str:
    """Returns the first of STORED_TYPES that keeps the detail of images [n, H, W, C]."""
    if images.dtype in (np.uint8, bool):
        return "uint8"
    floats = as_floats(images, no_data)
    if floats.min() >= 0 and floats.max() <= 255 and (floats == np.rint(floats)).all():
        return "uint8"
    if floats.dtype == np.float32:
        return "float32"
    # float32 keeps 7 digits, which is too few for a small signal on a large offset.
    ordered = np.sort(some_pixels(floats), axis=-1)
    last = np.maximum(np.isfinite(ordered).sum(-1) - 1, 0)
    low, middle, high = (_pick(ordered, last * share) for share in (0.25, 0.5, 0.75))
    width = np.where(high > low, high - low, _pick(ordered, last) - ordered[..., 0])
    rounded = (ordered.astype(np.float32) != ordered) & np.isfinite(ordered)
    coarse = rounded.any(-1) & (width > 0) & ((np.abs(middle) > 2**16 * width) | (width < FINEST))
    return "float64" if coarse.mean(0).max() >= 0.5 else "float32"


def to_type(floats: np.ndarray, dtype: str) -> np.ndarray:
    """Casts images [..., H, W, C] to a stored type. uint8 has no NaN, so the image's mean replaces it."""
    if dtype != "uint8":
        return floats.astype(dtype, copy=False)
    clipped, known = floats.clip(0, 255), ~np.isnan(floats)
    if not known.all():
        total = clipped.sum((-3, -2), where=known, keepdims=True)
        clipped = np.where(known, clipped, total / np.maximum(known.sum((-3, -2), keepdims=True), 1))
    return np.rint(clipped).astype(np.uint8)


class Brightness(NamedTuple):
    """Describes each image by values that a few outliers and a border of missing data do not move."""

    level: np.ndarray
    """[n, C]: a typical value of each channel. It is NaN where the channel is blank."""
    peak: np.ndarray
    """[n]: the magnitude of the brightest pixels. It is 0 where the image is blank."""


def brightness(images: np.ndarray) -> Brightness:
    """Measures images [n, H, W, C]."""
    ordered = np.sort(as_floats(some_pixels(images)), axis=-1)  # NaN sorts last
    count = np.isfinite(ordered).sum(-1)
    last = np.maximum(count - 1, 0)
    # An image's lowest and highest values are often a background, a border or saturation.
    start = (ordered == ordered[..., :1]).sum(-1)
    inner = (ordered < _pick(ordered, last)[..., None]).sum(-1) - start
    has_inner = inner > _FEW * count
    first, span = np.where(has_inner, start, 0), np.where(has_inner, inner - 1, last)
    low, middle, high = (_pick(ordered, first + span * share) for share in (_FEW, 0.5, 1 - _FEW))
    outermost = np.where(np.abs(low) > np.abs(high), low, high)
    level = np.where(has_inner, middle, np.where(low < high, outermost, np.nan))
    return Brightness(level, np.where(np.isnan(level), 0, np.abs(outermost)).max(-1))


@dataclass(frozen=True)
class ValueRange:
    """Records the values of the training images, so that input on another scale can be refused."""

    low: tuple[float, ...]
    """The lowest value of each channel, apart from outliers. `high` is the highest."""
    high: tuple[float, ...]
    dimmest: float
    """The peak of the dimmest image that is not blank. For 8-bit images it is the highest value."""

    def __str__(self) -> str:
        return f"{min(self.low):.6g} to {max(self.high):.6g}"

    def outside(self, images: np.ndarray) -> np.ndarray:
        """Tells for each channel [n, C] of images [n, H, W, C] whether it lies far outside the range."""
        level, (lowest, highest) = brightness(images).level, self._bounds()
        return (level < lowest) | (level > highest)

    def mismatches(self, images: np.ndarray) -> dict[int, str]:
        """Describes, by index, each of the images [n, H, W, C] that is on another scale."""
        lowest, highest = self._bounds()
        if images.dtype == np.uint8 and lowest.max() <= 0 and highest.min() >= 255 and self.dimmest <= 255:
            return {}
        outside, peak = self.outside(images), brightness(images).peak
        wrong = np.asarray(outside.any(-1))
        suspect = (peak > 0) & ((peak <= 8) | (_DIMMER * peak < self.dimmest))
        for index in np.flatnonzero(suspect):
            wrong[index] |= self._fills_another_scale(images[index], peak[index])
        return {
            int(index): self.mismatch(
                images[index], next(iter(np.flatnonzero(outside[index]).tolist()), None)
            )
            for index in np.flatnonzero(wrong)
        }

    def mismatch(self, image: np.ndarray, channel: int | None = None) -> str:
        """Names the range of an image [H, W, C], or of one of its channels, beside the training range."""
        own, expected, which = as_floats(some_pixels(image[None]))[0], str(self), "values"
        if channel is not None and len(set(zip(self.low, self.high, strict=True))) > 1:
            own, which = own[channel], f"values in channel {channel}"
            expected = f"{self.low[channel]:.6g} to {self.high[channel]:.6g}"
        return (
            f"{which} run from {np.nanmin(own):.6g} to {np.nanmax(own):.6g}, "
            f"but those of the training images run from {expected}"
        )

    def _fills_another_scale(self, image: np.ndarray, peak: float) -> bool:
        """Tells an image in 8 bits, from 0 to 1, standardised or divided twice from one that is only dark."""
        sample, top = as_floats(some_pixels(image[None])), max(self.high)
        fractional = np.abs(sample - np.rint(sample)) > 0
        if not fractional.any():
            return peak >= 64 and np.nanmax(sample) <= 255 and top > 4 * 255
        negative = (sample < -0.25) & (sample > -4)
        standardised = peak <= 8 and negative.mean() > 0.1 and (negative & fractional).any()
        unit = peak <= 1.5 and top > 8 and _DIMMER * peak < self.dimmest
        faint = 200 * np.nanmax(sample) < top and 20 * peak < self.dimmest
        return bool(unit or faint or (standardised and min(self.low) > -0.01))

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        margin = _MARGIN * np.subtract(self.high, self.low)
        return self.low - margin, self.high + margin


def describe(images: np.ndarray, no_data: float | None = None) -> tuple[str, float]:
    """Returns the stored type that images [n, H, W, C] need, and their peak, reading a chunk at a time."""
    chunks = arrays.chunks(images) if len(images) > 1 else (rows[None] for rows in arrays.chunks(images[0]))
    dtype = max((stored_type(chunk, no_data) for chunk in chunks), key=STORED_TYPES.index)
    some = images[:: max(1, len(images) // 256)]
    sample = as_floats(some_pixels(some), no_data).transpose(0, 2, 1)[:, None]
    return dtype, float(brightness(sample).peak.max())


def some_pixels(images: np.ndarray) -> np.ndarray:
    """Returns [n, C, pixels]: all the pixels of small images, and a scattered sample of large ones."""
    count, height, width, channels = images.shape
    if height * width <= _MEASURED_PIXELS:
        return images.reshape(count, -1, channels).transpose(0, 2, 1)
    steps = np.arange(_MEASURED_PIXELS)
    places = (steps + steps * 0.618034 % 1) * (height * width / _MEASURED_PIXELS)  # never in step with a row
    rows, columns = np.divmod(places.astype(int), width)
    return images[:, rows, columns].transpose(0, 2, 1)


def _pick(ordered: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.take_along_axis(ordered, np.rint(positions).astype(int)[..., None], -1)[..., 0]
