"""Convolution in three forms, and the estimate that picks one for each shape."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from hpcnas.architecture.layers import Padding
from hpcnas.training.kernels import Layout, spatial_axes
from hpcnas.training.kernels.bilinear import cheapest
from hpcnas.training.kernels.windows import Window, along

Form = Callable[[Array, Array, Window, Window], Array]

_FEW_CHANNELS = 4
_LONGEST_SIDE = 128  # the transforms are dense, so their cost for a pixel grows with the side
_VALUE = 20  # moving one value through memory takes as long as this many FLOPs
_COMPILING = 40e6  # the other forms' loops take this long to compile, for each step of a short training


def convolve(x: Array, kernel: Array, stride: int, pad: Padding, layout: Layout) -> Array:
    """Correlates x with a [size, size, channels, filters] kernel."""
    rows, columns = (Window(x.shape[axis], len(kernel), stride, pad) for axis in spatial_axes(layout))
    if layout == "NHWC":
        return unfolded(x, kernel, rows, columns, layout)
    return _fastest(rows, columns, x.shape[2], *kernel.shape[2:])(x, kernel, rows, columns)


def direct(x: Array, kernel: Array, rows: Window, columns: Window, layout: Layout = "HWNC") -> Array:
    """XLA's own convolution."""
    return lax.conv_general_dilated(
        x,
        kernel,
        (rows.stride, columns.stride),
        (rows.padding, columns.padding),
        dimension_numbers=(layout, "HWIO", layout),
    )


def transformed(x: Array, kernel: Array, rows: Window, columns: Window) -> Array:
    """Winograd's or Fourier's form, as matrix products alone: few FLOPs, and no loop for LLVM to compile."""
    down, across = cheapest(rows), cheapest(columns)
    x = along(across.data, along(down.data, x, 0), 1)
    kernel = along(across.kernel, along(down.kernel, kernel, 0), 1)
    y = lax.dot_general(x, kernel, (([3], [2]), ([0, 1], [0, 1])))
    return along(down.output, along(across.output, y, 1), 0)


def unfolded(x: Array, kernel: Array, rows: Window, columns: Window, layout: Layout = "HWNC") -> Array:
    """One product with every pixel's patch. It suits few channels, and a GPU whose cuDNN is not tuned."""
    down, across = spatial_axes(layout)
    x = jnp.pad(x, [{"H": rows.padding, "W": columns.padding}.get(axis, (0, 0)) for axis in layout])
    x = jnp.concatenate(rows.taps(jnp.concatenate(columns.taps(x, across), 3), down), 3)
    return (x.reshape(-1, x.shape[3]) @ kernel.reshape(x.shape[3], -1)).reshape(*x.shape[:3], -1)


def _fastest(rows: Window, columns: Window, batch: int, channels: int, filters: int) -> Form:
    """Costs are for a forward pass and its two gradients, in FLOPs or their equal in time."""
    taps = rows.outputs * columns.outputs * batch * rows.size**2 * channels
    plain, plain_cost = unfolded if channels <= _FEW_CHANNELS else direct, taps * 6 * (filters + _VALUE)
    side = max(rows.length, columns.length)
    if side > _LONGEST_SIDE:
        return plain
    products = len(cheapest(rows).data) * len(cheapest(columns).data)
    maps = batch * (channels + filters) * (6 * side + 6 * _VALUE)
    kernels = channels * filters * (4 * rows.size + 5 * _VALUE)
    cost = products * (6 * batch * channels * filters + maps + kernels)
    return transformed if cost < plain_cost + _COMPILING else plain
