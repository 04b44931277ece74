"""Fits the scale of the network's input to the training images, so that outliers do not set it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcnas.data import specks, values
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.data.scaling import FARTHEST, Scaling, Tails
from hpcnas.errors import InputError

_SAMPLED_IMAGES = 512
_SAMPLED_VALUES = 2**18
_SAMPLED_8_BIT_VALUES = 2**16  # enough for 256 levels, and most data pays for this at every opening
_SAMPLED_BYTES = 2**27
_LONGEST_LINEAR = 6  # standard deviations from the mean
_REPEATED_OUTLIER_VARIANCE = 0.02  # what saturated pixels or a border may add to the variance of 1

Interval = tuple[float, float]


class _Channel(NamedTuple):
    """Holds the scale that was fitted to one channel."""

    mean: float
    std: float
    tails: Tails
    span: Interval
    """The lowest and the highest value that is no outlier."""
    limits: Interval
    """Where outliers begin, in standard deviations from the mean."""


class Fitted(NamedTuple):
    """Holds the scale, the preprocessing with the training images' range added, and notes for the user."""

    preprocessing: Preprocessing
    scaling: Scaling
    notes: tuple[str, ...]


def fit(images: np.ndarray, records: np.ndarray, train: np.ndarray, preprocessing: Preprocessing) -> Fitted:
    """Fits the scale to the images with the indices `train`, of which it reads only a bounded sample."""
    if preprocessing.format == 1:
        return Fitted(preprocessing, _plain(records, train), ())
    pixels, smoothed = _sample(images, train)
    if np.isnan(pixels).all():
        raise InputError("The training images hold only NaN, infinity or their no-data value.")
    means, stds, tails, spans, limits = zip(*map(_fit_channel, pixels, smoothed, strict=True), strict=True)
    if min(stds) < values.FINEST:
        raise InputError(f"The pixels vary by only {min(stds):.1g}. Save them in a smaller unit.")
    scaling = Scaling(means, stds, tails)

    peaks = records["peak"][train]
    if images.dtype == np.uint8:
        dimmest = max(1.0, float(peaks.max()))  # however dark, an 8-bit image has no fractions
        low, high = np.zeros(len(means)), np.full(len(means), dimmest)
        plain = _plain(records, train)
        # The plain moments are exact, and serve unless outliers inflate them or would be huge.
        std, constant = np.array(plain.std), np.ptp(pixels, axis=(1, 2)) == 0
        if (constant | (std <= 1.5 * np.array(stds)) & (high <= 32 * std)).all():
            scaling = plain
    else:
        dimmest = float(peaks[peaks > 0].min()) if peaks.any() else 0.0
        levels, (low, high) = records["level"][train], np.transpose(spans)
        low, high = np.fmin(low, np.fmin.reduce(levels)), np.fmax(high, np.fmax.reduce(levels))
    trained_on = values.ValueRange(tuple(low.tolist()), tuple(high.tolist()), dimmest)
    notes = []
    if scaling.tails:
        scaling = replace(scaling, tails=_with_defects(scaling, limits, images, records["label"], train))
        if scaling.tails != tails:
            notes.append(
                "Hot or dead pixels, which say nothing of the class, are filled in from their neighbours."
            )
    return Fitted(replace(preprocessing, training_range=trained_on), scaling, tuple(notes))


def _with_defects(
    scaling: Scaling, limits: tuple[Interval, ...], images: np.ndarray, labels: np.ndarray, train: np.ndarray
) -> tuple[Tails, ...]:
    """Returns the tails, set to fill in lone pixels beyond a channel's limits where those are defects."""
    chosen, found = specks.sample(train, labels, images[0].size), []
    channels = np.moveaxis(images[chosen], -1, 0)[..., None]
    for pixels, mean, std, tails, (lowest, highest) in zip(
        channels, scaling.mean, scaling.std, scaling.tails or (), limits, strict=True
    ):
        standard = (pixels.astype(float) - mean) / std
        if specks.are_defects(standard < lowest, standard, labels[chosen]):
            tails = tails._replace(dead_below=lowest)
        if specks.are_defects(standard > highest, standard, labels[chosen]):
            tails = tails._replace(hot_above=highest)
        found.append(tails)
    return tuple(found)


def _plain(records: np.ndarray, train: np.ndarray) -> Scaling:
    """Returns the mean and standard deviation of 8-bit images, from the moments in their records."""
    mean = records["mean"][train].mean(axis=0)
    variance = records["mean_square"][train].mean(axis=0) - mean**2
    std = np.sqrt(np.where(variance > 1e-6, variance, 1))  # a constant channel must not divide by zero
    return Scaling(tuple(mean.tolist()), tuple(std.tolist()))


def _sample(images: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns pixels [channels, images, pixels], and the same after a median filter has removed specks."""
    _, height, width, channels = images.shape
    random = np.random.RandomState(0)  # whose numbers are the same in every release of NumPy
    count = min(len(train), _SAMPLED_IMAGES, max(32, _SAMPLED_BYTES // images[0].nbytes))
    chosen = np.sort(random.choice(train, count, replace=False))[:, None]
    wanted = _SAMPLED_8_BIT_VALUES if images.dtype == np.uint8 else _SAMPLED_VALUES
    per_image = max(64, wanted // (count * channels))
    area = height * width
    places = np.arange(area) if area <= per_image else random.randint(area, size=(count, per_image))
    grid, flat = np.arange(area).reshape(height, width), np.asarray(images).reshape(-1, channels)
    before, pixels, after = (
        np.moveaxis(flat.take(chosen * area + np.roll(grid, step, (0, 1)).take(places), axis=0), -1, 0)
        for step in (2, 0, -2)  # resizing spreads a hot pixel over its nearest neighbours
    )
    median = np.fmax(np.fmin(before, after), np.fmin(np.fmax(before, after), pixels))
    smoothed = np.where(np.isnan(pixels), pixels, median)
    return pixels.astype(float, order="C"), smoothed.astype(float, order="C")


def _fit_channel(pixels: np.ndarray, smoothed: np.ndarray) -> _Channel:
    """Measures a channel [images, pixels], ignoring its outliers."""
    known = pixels[~np.isnan(pixels)]
    levels, counts = np.unique(known, return_counts=True)
    if len(levels) < 2:
        level = float(levels[0]) if len(levels) else 0.0
        std = abs(level) or 1.0
        return _Channel(level, std, Tails(-1.0, 1.0), (level - std, level + std), (-FARTHEST, FARTHEST))

    usual = _usual_pixels(pixels, smoothed)
    low, high = usual_range = _usual_range(usual)
    lowest, highest = _widened(usual_range, 2, levels)
    lowest = max(lowest, -_saturation_limit(-levels[::-1], counts[::-1], -high, -low))
    highest = min(highest, _saturation_limit(levels, counts, low, high))
    inliers = known[(known >= lowest) & (known <= highest)]
    # A bright object is no outlier, but neither may it leave the rest of the image without contrast.
    bounded = inliers.clip(*_widened(_quartiles(usual[(usual >= lowest) & (usual <= highest)]), 30, levels))
    mean, std = float(bounded.mean()), float(bounded.std()) or float(highest - lowest)

    lower = min(-1.0, max(float(inliers.min() - mean) / std, -_LONGEST_LINEAR))
    upper = max(1.0, min(float(inliers.max() - mean) / std, _LONGEST_LINEAR))
    below, above = (mean - known[known < lowest]) / std + lower, (known[known > highest] - mean) / std - upper
    tails = Tails(lower, upper, _softness(below, len(known)), _softness(above, len(known)))
    span = (inliers.min(), inliers.max()) if np.ptp(inliers) else (mean - std, mean + std)
    return _Channel(mean, std, tails, span, (float(lowest - mean) / std, float(highest - mean) / std))


def _usual_pixels(pixels: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Replaces by NaN each image's lowest and highest value, often a background, a border or saturation."""
    for source in (smoothed, pixels):  # smoothing leaves nothing of images that hold only specks
        low, high = np.fmin.reduce(source, axis=1)[:, None], np.fmax.reduce(source, axis=1)[:, None]
        inner = (source > low) & (source < high)
        if inner.sum() >= len(source):
            return np.where(inner, source, np.nan)
        if (low < high).mean() >= 0.5:  # most images have just two values, and both are signal
            return source
    return smoothed


def _usual_range(usual: np.ndarray) -> np.ndarray:
    """Returns the interval that holds 96% of the pixels in most of the images [images, pixels]."""
    ordered, counts = np.sort(usual, axis=1), (~np.isnan(usual)).sum(axis=1)
    rows = np.flatnonzero(counts)
    lows, highs = (ordered[rows, np.rint(share * (counts[rows] - 1)).astype(int)] for share in (0.02, 0.98))
    return np.array([np.quantile(lows, 0.1, method="nearest"), np.quantile(highs, 0.9, method="nearest")])


def _saturation_limit(levels: np.ndarray, counts: np.ndarray, low: float, high: float) -> float:
    """Returns the middle of the gap below a repeated highest level, or infinity if there is no such gap.

    `low` and `high` are the usual range. Saturation need not lie far above it.
    """
    if len(levels) < 8 or counts[-1] < 3 or levels[-1] <= high:
        return math.inf
    gap = levels[-1] - levels[-2]
    apart = gap > 0.1 * (high - low) and gap > 4 * (levels[-2] - levels[-3])
    return levels[-1] - gap / 2 if apart else math.inf


def _quartiles(pixels: np.ndarray) -> np.ndarray:
    """Returns the first and third quartile, apart from a flat background that would fill both."""
    levels, counts = np.unique(pixels, return_counts=True)
    if len(levels) > 1 and counts.max() > len(pixels) / 4:
        pixels = pixels[pixels != levels[counts.argmax()]]
    return np.quantile(pixels, [0.25, 0.75], method="nearest")


def _widened(interval: np.ndarray, widths: float, levels: np.ndarray) -> Interval:
    """Extends an interval at both ends. An empty one counts as reaching the nearest other level."""
    low, high = interval
    width = high - low or np.abs(levels[levels != low] - low).min()
    return low - widths * width, high + widths * width


def _softness(beyond: np.ndarray, total: int) -> float:
    """Compresses a tail harder if many of its outliers have one value, as saturation and borders do."""
    distances, counts = np.unique(beyond, return_counts=True)
    if not len(counts) or distances[counts.argmax()] <= 0:
        return 1.0
    variance = counts.max() / total * math.log1p(distances[counts.argmax()]) ** 2
    return float(np.clip(math.sqrt(_REPEATED_OUTLIER_VARIANCE / variance), 0.1, 1))
