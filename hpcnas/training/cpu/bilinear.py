"""Bilinear algorithms for a sliding dot product along one side: y = A ((G w) * (B x)).

They take fewer multiplications (rows of B) than the direct sum does. Toom-Cook evaluation is the one in
Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from hpcnas.architecture.geometry import Window

_MOST_POINTS = 10  # in one tile; more would cost float32 too many digits


class Algorithm(NamedTuple):
    data: np.ndarray  # B: [products, length]
    kernel: np.ndarray  # G: [products, size], or one tile's rows if all tiles share them
    output: np.ndarray  # A: [outputs, products], or the one block that its diagonal repeats


@cache
def cheapest(window: Window) -> Algorithm:
    """Returns the algorithm with the fewest multiplications for this window.

    Toom-Cook suits small kernels and maps, and the Fourier transform large ones.
    """
    forms = [_fourier(window), *([_toom_cook(window)] if _fits_tile(window) else [])]
    data, kernel, output = min(forms, key=lambda form: len(form.data))
    return Algorithm(data, kernel, _repeated_block(output))


@cache
def with_shared_kernel(window: Window) -> Algorithm:
    """Returns Toom-Cook on equal tiles that share one transformed kernel, which suits small batches.

    The products are ordered by point and then by tile. A kernel too long for a tile gets `cheapest`.
    """
    if not _fits_tile(window):
        return cheapest(window)
    tiles = -(-window.outputs // _widest_tile(-(-window.size // window.stride)))
    step = -(-window.outputs // tiles) * window.stride
    tile = Window(step - window.stride + window.size, window.size, window.stride, "valid")
    data, kernel, output = _toom_cook(tile)
    inputs = [np.eye(tile.length, window.length, place * step - window.padding[0]) for place in range(tiles)]
    outputs = np.einsum("op,tu->topu", output, np.eye(tiles)).reshape(tiles * len(output), -1)
    by_point = np.stack([data @ own for own in inputs], 1).reshape(-1, window.length)
    return Algorithm(by_point, kernel, outputs[: window.outputs])


def _fits_tile(window: Window) -> bool:
    return -(-window.size // window.stride) < _MOST_POINTS


def _widest_tile(taps: int) -> int:
    return _MOST_POINTS + 1 - taps if taps > 1 else 1


def _repeated_block(matrix: np.ndarray) -> np.ndarray:
    rows, columns = matrix.shape
    for count in range(rows, 1, -1):
        block = matrix[: rows // count, : columns // count]
        if np.array_equal(np.kron(np.eye(count), block), matrix):
            return block
    return matrix


def _toom_cook(window: Window) -> Algorithm:
    """Cuts the side into even tiles and interpolates a polynomial product on each.

    With a stride, it adds up one such correlation for each phase: every stride-th input and tap.
    """
    before, after = window.padding
    padded = np.eye(before + window.length + after, window.length, -before)
    data, kernel, output = [], [], []
    for phase in range(min(window.stride, window.size)):
        inputs, taps = padded[phase :: window.stride], np.eye(window.size)[phase :: window.stride]
        for tile in np.array_split(np.arange(window.outputs), -(-window.outputs // _widest_tile(len(taps)))):
            products = len(tile) + len(taps) - 1
            data.append(np.linalg.inv(_evaluation(products, products)).T @ inputs[tile[0] :][:products])
            kernel.append(_evaluation(products, len(taps)) @ taps)
            output.append(np.eye(window.outputs)[:, tile] @ _evaluation(products, len(tile)).T)
    return Algorithm(np.vstack(data), np.vstack(kernel), np.hstack(output))


def _evaluation(points: int, terms: int) -> np.ndarray:
    """Returns the matrix that evaluates a polynomial at points spread evenly round the projective line."""
    angles = np.pi * np.arange(points)[:, None] / points
    powers = np.arange(terms)
    return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]


def _fourier(window: Window) -> Algorithm:
    """Builds a circular correlation so long that only zeros wrap round, with three products a frequency."""
    before, after = window.padding
    period = window.length + max(before, after)
    positions = window.stride * np.arange(window.outputs) - before
    data, kernel, output = [], [], []
    for frequency in range(period // 2 + 1):
        turn = 2j * np.pi * frequency / period
        x, w = np.exp(-turn * np.arange(window.length)), np.exp(turn * np.arange(window.size))
        y = np.exp(turn * positions) / period
        if 2 * frequency % period == 0:
            data += [x.real]
            kernel += [w.real]
            output += [y.real]
        else:
            data += [x.real + x.imag, x.real, x.imag]
            kernel += [w.real, w.imag - w.real, w.real + w.imag]
            output += [2 * (y.real - y.imag), -2 * y.imag, -2 * y.real]
    return Algorithm(np.array(data), np.array(kernel), np.array(output).T)
