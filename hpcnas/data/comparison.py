"""Decides, by their thumbnails, whether two images with close signatures are copies or merely similar."""

from typing import NamedTuple

import numpy as np

from hpcnas.data import thumbnails
from hpcnas.data.neighbours import Pairs

FEWEST_STEPS = 3  # for `Spacing.unlikely`, and enough only for images that are full of detail
SMALL_CLASS = 8  # images, of which more than half may be copies of one

_CHUNK_PAIRS = 256
_SPOT_PIXELS = 8  # of a thumbnail, which a hot pixel or two can cover
_LEAST_CORRELATION = 0.8  # no tone curve or blur explains a lower one
_SMOOTH_SHARE = 0.6  # of an image's pixels, which are taken to lie away from its edges
_ROUNDING = 1e-6


class _Thumbnails(NamedTuple):
    pixels: np.ndarray  # [pairs, pixels]
    detail: np.ndarray  # [pairs, pixels]


def are_copies(images: np.ndarray, labels: np.ndarray, pairs: Pairs) -> np.ndarray:
    """Returns a mask of the pairs in which one image is the other, turned, toned or blurred, and little else.

    Images with different labels count only if neither their orientation nor their tone differs, since
    either may be just what the classes are.
    """
    copies = np.zeros(len(pairs.one), bool)
    small = np.bincount(labels)[labels[pairs.one]] <= SMALL_CLASS
    for start in range(0, len(copies), _CHUNK_PAIRS):
        place = slice(start, start + _CHUNK_PAIRS)
        copies[place] = _compare(images, labels, pairs.where(place), small[place])
    return copies


def _compare(images: np.ndarray, labels: np.ndarray, pairs: Pairs, in_small_class: np.ndarray) -> np.ndarray:
    shape = thumbnails.shape_of(images)
    flat = thumbnails.make(images, pairs.one), thumbnails.make(images, pairs.other)
    orders = thumbnails.orientations(*shape)
    correlations = np.array([np.vecdot(flat[0].take(order, axis=1), flat[1]) for order in orders])
    best = correlations.max(axis=0)
    turned = np.take_along_axis(flat[0], orders[correlations.argmax(axis=0)], axis=1)
    one, other = (_Thumbnails(pixels, _fine_detail(pixels, shape)) for pixels in (turned, flat[1]))

    tolerance = _tolerance(one, other, pairs, in_small_class) - _ROUNDING
    copies = np.sqrt(np.maximum(1 - np.square(best.clip(0)), 0)) < tolerance
    same_label = labels[pairs.one] == labels[pairs.other]
    unsure = same_label & ~copies & (best > _LEAST_CORRELATION) & (tolerance > 0)
    for source, target in ((one, other), (other, one)):
        residual = _residual_of_fit(source.pixels[unsure], source.detail[unsure], target.pixels[unsure])
        copies[unsure] |= residual < tolerance[unsure]

    # Two pictures of one simple shape each have their own noise. A copy shares its original's, unless
    # it was compressed or given more. Artefacts can mimic noise, so only crowded pairs are tested.
    doubtful = np.flatnonzero(copies & (pairs.distance > 0.3 * pairs.spacing.nearby))
    for index in doubtful[_have_unrelated_noise(one.detail[doubtful], other.detail[doubtful])]:
        copies[index] = not _are_equally_grainy(images[pairs.one[index]], images[pairs.other[index]])

    for index in np.flatnonzero(copies & ~same_label):
        upright = correlations[0, index] > best[index] - _ROUNDING
        copies[index] = upright and _have_one_tone(images[pairs.one[index]], images[pairs.other[index]])
    return copies


def _tolerance(one: _Thumbnails, other: _Thumbnails, pairs: Pairs, in_small_class: np.ndarray) -> np.ndarray:
    """Returns the residual that each pair may have, as a share of a thumbnail's contrast.

    It is the least of four limits, each of which keeps one kind of merely similar images apart, unless no
    other image comes anywhere near the pair. `benchmarks/copies.py` measures what the numbers achieve.
    """
    size = one.pixels.shape[1]
    nearby, _, usual = pairs.spacing

    # Simple shapes match by chance. An image that is full of detail, or that few others resemble, does not.
    detail = np.abs(one.detail).sum(axis=1) / np.sqrt(size)
    by_detail = np.maximum(0.45 * detail, (0.36 * nearby).clip(0.085, 0.16))

    # Images with a pattern in common must be much more alike than is usual, or stand out by their signatures.
    by_neighbours = usual * np.maximum(0.52 * usual, 0.22)
    by_neighbours[pairs.distance < 0.4 * nearby] *= 1.5

    # Blank images with a spot in the same place must agree in what lies around the spot as well.
    spot = min(_SPOT_PIXELS, size // 16)
    by_content = 0.4 * np.sort(one.pixels)[:, spot : size - spot].std(axis=1) * np.sqrt(size)

    # Two measurements of like things each have their own noise, whereas a copy inherits its original's.
    agreeing, differing = _count_signs(one.detail * other.detail)
    by_noise = np.where(agreeing >= 4 * differing, 1, np.where(pairs.distance < 0.13 * usual, 0.06, 0))

    # An isolated pair cannot start a large group, so it may differ as much as strong compression makes it.
    unlikely = pairs.spacing.unlikely(np.interp(detail, (0.35, 0.45), (6, FEWEST_STEPS)))
    isolated = (pairs.distance < unlikely) & (agreeing > 1.7 * differing)
    strict = np.minimum.reduce([by_detail, by_neighbours, by_content, by_noise])

    # In a small class most neighbours are of other classes, so that any two images seem isolated.
    return np.where(in_small_class, np.minimum(strict, 0.28), np.where(isolated, 2 * by_content, strict))


def _have_unrelated_noise(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns a mask of the pairs whose fine detail, where they are smoothest, agrees only by chance."""
    strength = np.maximum(np.abs(one), np.abs(other))
    smooth = strength <= np.quantile(strength, _SMOOTH_SHARE, axis=1, method="lower", keepdims=True)
    agreeing, differing = _count_signs(one * other * smooth)
    all_noisy = agreeing + differing > 0.9 * smooth.sum(axis=1)
    return np.asarray(all_noisy & (agreeing < 2 * differing))


def _are_equally_grainy(one: np.ndarray, other: np.ndarray) -> bool:
    """Tells whether neighbouring pixels differ as much in one image's smooth parts as in the other's."""
    pair = np.nan_to_num(np.array([one, other], float), posinf=0, neginf=0)
    steps = np.sort(np.abs(np.hstack([np.diff(pair, axis=axis).reshape(2, -1) for axis in (1, 2)])))
    grain = steps[:, : int(_SMOOTH_SHARE * steps.shape[1])].sum(axis=1)
    return bool(grain.max() < 1.2 * grain.min())


def _count_signs(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts the positive and the negative values in each row, apart from rounding errors."""
    return (products > _ROUNDING**2).sum(axis=1), (products < -(_ROUNDING**2)).sum(axis=1)


def _residual_of_fit(source: np.ndarray, detail: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns what is left of each target after the best cubic tone curve and blur of its source."""
    square = source * source
    terms = np.stack([np.ones_like(source), source, square, square * source, detail], axis=1)
    products = terms @ target[..., None]
    weights = np.linalg.solve(terms @ terms.transpose(0, 2, 1) + 1e-10 * np.eye(terms.shape[1]), products)
    return np.sqrt(np.maximum(1 - (weights * products).sum(axis=(1, 2)), 0))


def _fine_detail(flat: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Returns how far each pixel lies from the mean of its four neighbours."""
    padded = np.pad(flat.reshape(-1, *shape), ((0, 0), (1, 1), (1, 1)), "edge")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    return flat - around.reshape(flat.shape) / 4


def _have_one_tone(one: np.ndarray, other: np.ndarray) -> bool:
    """Tells whether two images have the same mean in each channel, and the same contrast."""
    pair = np.nan_to_num(np.array([one, other], float), posinf=0, neginf=0)
    means, spreads = pair.mean(axis=(1, 2)), pair.mean(axis=3).std(axis=(1, 2))
    return bool(max(np.ptp(means, axis=0).max(), np.ptp(spreads)) < 0.05 * spreads.min())
