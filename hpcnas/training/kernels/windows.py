"""Slices and linear maps along one side of a feature map."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpcnas.architecture.geometry import Window

_MOST_COPIED = 1 << 18


def taps(window: Window, padded: Array, axis: int) -> list[Array]:
    """Returns, for each offset in the window, the slice of the input that it reads as the window slides."""
    span = (window.outputs - 1) * window.stride + 1
    return [lax.slice_in_dim(padded, tap, tap + span, window.stride, axis) for tap in range(window.size)]


def along(matrix: np.ndarray, x: Array, axis: int) -> Array:
    """Multiplies one axis of x by a constant [new length, old length] matrix, moving no data.

    On an axis that is several times the old length, each stretch of that length is multiplied.
    The gradient is spelled out because automatic differentiation would transpose the feature map.
    """
    if np.array_equal(matrix, np.eye(len(matrix))):
        return x

    def product(matrix: np.ndarray, x: Array) -> Array:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        matrix = matrix.astype(x.dtype)
        stretches = x.shape[axis] // matrix.shape[1]
        if (count := math.prod(before) * stretches) > 1:
            # A broadcast is a loop to compile, which is worth avoiding only while the copies are few.
            tile: Any = np.tile if count * matrix.size <= _MOST_COPIED else jnp.tile
            stack = tile(matrix, (count, 1, 1))
            rows = lax.reshape(x, (count, matrix.shape[1], math.prod(after)))
            y = lax.dot_general(stack, rows, (([2], [1]), ([0], [0])))
        else:
            y = lax.dot(matrix, lax.reshape(x, (matrix.shape[1], math.prod(after))))
        return lax.reshape(y, (*before, stretches * len(matrix), *after))

    apply = jax.custom_vjp(lambda x: product(matrix, x))
    apply.defvjp(lambda x: (product(matrix, x), None), lambda _, gradient: (product(matrix.T, gradient),))
    return apply(x)
