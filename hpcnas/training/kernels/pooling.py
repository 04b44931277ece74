"""Pooling without XLA's select-and-scatter, which is slow. Of equal maxima, the first gets the gradient."""

import math
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpcnas.architecture.geometry import Padding, Window
from hpcnas.training.kernels import Layout, spatial_axes
from hpcnas.training.kernels.windows import along, taps

_MOST_UNROLLED = 16  # pixels of a tile; comparing more, one by one, would be slow to compile


def avg_pool(x: Array, *, size: int, stride: int, pad: Padding, layout: Layout) -> Array:
    """Averages with two small matrix products."""
    for axis in spatial_axes(layout):
        window = Window(x.shape[axis], size, stride, pad)
        starts = np.arange(window.outputs)[:, None] * stride - window.padding[0]
        offsets = np.arange(window.length) - starts
        inside = (offsets >= 0) & (offsets < size)
        x = along(inside / inside.sum(1, keepdims=True), x, axis)
    return x


def max_pool(x: Array, *, size: int, stride: int, pad: Padding, layout: Layout) -> Array:
    down, across = spatial_axes(layout)
    rows, columns = (Window(x.shape[axis], size, stride, pad) for axis in (down, across))
    if size == stride:
        return _tiled(_fit(_fit(x, rows, down), columns, across), (size, size), down)
    return _sliding(_sliding(x, columns, across), rows, down)


def tile_max(x: Array, *, tile: tuple[int, int], layout: Layout) -> Array:
    down, across = spatial_axes(layout)
    padding = {down: -x.shape[down] % tile[0], across: -x.shape[across] % tile[1]}
    x = lax.pad(x, np.array(-np.inf, x.dtype), [(0, padding.get(axis, 0), 0) for axis in range(x.ndim)])
    if math.prod(tile) <= _MOST_UNROLLED:
        return _tiled(x, tile, down)
    tiles = x.reshape(
        *x.shape[:down], -1, tile[0], x.shape[across] // tile[1], tile[1], *x.shape[across + 1 :]
    )
    return tiles.max((down + 1, down + 3))


def _fit(x: Array, window: Window, axis: int) -> Array:
    """Pads or trims one side to just what the windows cover."""
    before = window.padding[0]
    after = (window.outputs - 1) * window.stride + window.size - window.length - before
    widths = [(before, after, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return lax.pad(x, np.array(-np.inf, x.dtype), widths) if before or after else x


def _maximum(
    x: Array, candidates: Callable[[Array], list[Array]], spread: Callable[[Array, Array], Array]
) -> Array:
    """Takes the largest of `candidates(x)`. `spread(winner, gradient)` gives the gradient of x."""

    def forward(x: Array) -> tuple[Array, Array]:
        best, *others = candidates(x)
        winner = jnp.zeros(best.shape, jnp.int32)
        for tap, value in enumerate(others, 1):
            # Arithmetic on masks: a select becomes a branch, which the CPU mispredicts half the time.
            winner = lax.max(winner, tap * (value > best).astype(jnp.int32))
            best = lax.max(best, value)
        return best, winner

    apply = jax.custom_vjp(lambda x: reduce(lax.max, candidates(x)))
    apply.defvjp(forward, lambda winner, gradient: (spread(winner, gradient),))
    return apply(x)


def _tiled(x: Array, tile: tuple[int, int], axis: int) -> Array:
    before, (height, width), after = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
    rows, columns = height // tile[0], width // tile[1]
    shape = (math.prod(before) * rows, tile[0], columns, tile[1], math.prod(after))

    def corners(tiles: Array) -> list[Array]:
        return [tiles[:, row, :, column] for row in range(tile[0]) for column in range(tile[1])]

    def spread(winner: Array, gradient: Array) -> Array:
        tap = tile[1] * lax.broadcasted_iota(jnp.int32, shape, 1) + lax.broadcasted_iota(jnp.int32, shape, 3)
        return (winner[:, None, :, None] == tap).astype(x.dtype) * gradient[:, None, :, None]

    return _maximum(x.reshape(shape), corners, spread).reshape(*before, rows, columns, *after)


def _sliding(x: Array, window: Window, axis: int) -> Array:
    x = _fit(x, window, axis)
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    overlaps = math.ceil(window.size / window.stride)  # the most windows that hold any one pixel
    strides = window.outputs + overlaps - 1

    def spread(winner: Array, gradient: Array) -> Array:
        """Adds up, for each pixel, the gradients of the windows that it won."""
        margins = (0, 0), (overlaps - 1, overlaps - 1), (0, 0), (0, 0)
        winner, gradient = (jnp.pad(own.reshape(before, -1, 1, after), margins) for own in (winner, gradient))
        offset = lax.broadcasted_iota(jnp.int32, (before, strides, window.stride, after), 2)
        shares = (
            (winner[:, first : first + strides] == offset + back * window.stride).astype(x.dtype)
            * gradient[:, first : first + strides]
            for back, first in enumerate(reversed(range(overlaps)))
        )
        return reduce(lax.add, shares).reshape(before, -1, after)[:, : x.shape[axis]].reshape(x.shape)

    return _maximum(x, lambda x: taps(window, x, axis), spread)
