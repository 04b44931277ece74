"""Turns pixel values into the network's input, on the scale that `scale_fitting` chose."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcnas.data import specks

FARTHEST = 1e30  # in standard deviations; it keeps float32 from overflowing


class Tails(NamedTuple):
    """Says where a channel's scale stops being linear, in standard deviations from the mean.

    A value that lies `d` beyond `lower` or `upper` is moved to `softness * log(1 + d / softness)` beyond it.
    A lone pixel below `dead_below` or above `hot_above` is a defect, and counts as missing.
    """

    lower: float
    upper: float
    lower_softness: float = 1.0
    upper_softness: float = 1.0
    dead_below: float = -FARTHEST
    hot_above: float = FARTHEST


@dataclass(frozen=True)
class Scaling:
    """The network sees (pixel - mean) / std, channel by channel, with the tails compressed.

    A missing pixel takes the mean of the known pixels around it, or 0 if there are none.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    tails: tuple[Tails, ...] | None = None
    """None for ordinary 8-bit images, whose scale is linear throughout."""

    def constants(self) -> np.ndarray:
        """Packs the scale into one array for `scale`, so that compiled programs take it as an argument."""
        rows = [self.mean, np.reciprocal(self.std, dtype=float)]
        if self.tails:
            rows += [split_float64(np.array(self.mean, float)).imag, *np.transpose(self.tails)]
        return np.array(rows, np.float32)

    def unstandardised(self) -> Scaling:
        """Returns the scale on which pixels run from 0 to 1, which one paper's recipe asks for."""
        if not self.tails:
            return Scaling((0.0,) * len(self.mean), (255.0,) * len(self.mean))
        lower, upper, lower_softness, upper_softness, *limits = np.transpose(self.tails)
        width = upper - lower
        limits = [np.where(np.abs(limit) < FARTHEST, (limit - lower) / width, limit) for limit in limits]
        rows = np.transpose([lower_softness, upper_softness, *limits]).tolist()
        return Scaling(
            tuple((self.mean + lower * self.std).tolist()),
            tuple((width * self.std).tolist()),
            tuple(Tails(0.0, 1.0, *row) for row in rows),
        )


def is_linear(constants: Any) -> bool:
    """Tells whether the constants are those of a scale without compressed tails."""
    return len(constants) == 2


def scale(pixels: Any, constants: Any) -> Any:
    """Scales NumPy or JAX images [..., height, width, channels] to the network's float32 input."""
    if is_linear(constants):
        return (pixels - constants[0]) * constants[1]
    mean, inverse_std, mean_remainder, *tails = constants
    lower, upper, lower_softness, upper_softness, dead_below, hot_above = tails
    xp = (pixels if isinstance(constants, np.ndarray) else constants).__array_namespace__()
    centred = (pixels.real - mean) + (pixels.imag - mean_remainder)  # see `split_float64`
    with np.errstate(over="ignore"):
        standard = xp.clip(xp.where(xp.isnan(centred), 0, centred) * inverse_std, -FARTHEST, FARTHEST)
    standard = standard.astype(np.float32)
    linear = xp.clip(standard, lower, upper)
    softness = xp.where(standard < lower, -lower_softness, upper_softness)
    compressed = linear + softness * xp.log1p((standard - linear) / softness)

    missing = xp.isnan(centred) | specks.find((standard < dead_below) | (standard > hot_above))
    known = (~missing).astype(np.float32)
    around = specks.neighbourhood_sum(linear * known) / xp.maximum(specks.neighbourhood_sum(known), 1)
    return xp.where(missing, around, compressed)


def split_float64(pixels: np.ndarray) -> np.ndarray:
    """Packs float64, which devices lack, as complex64: the nearest float32, and what is left over."""
    if pixels.dtype != np.float64:
        return pixels
    pairs = pixels.astype(np.complex64)
    pairs.imag = pixels - pairs.real
    return pairs
