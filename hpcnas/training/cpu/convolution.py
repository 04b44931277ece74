"""Convolution in several forms, and the estimate that picks one for each shape."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from hpcnas.architecture.geometry import Padding, Window, windows
from hpcnas.training.cpu.bilinear import cheapest
from hpcnas.training.kernels.convolution import as_plain, is_depthwise, unfolded
from hpcnas.training.kernels.windows import along, taps

_FEW_CHANNELS = 4
_LONGEST_SIDE = 128  # the transforms are dense, so their cost for a pixel grows with the side
_VALUE = 20  # moving one value through memory takes as long as this many FLOPs
_COMPILING = 40e6  # the time to compile `direct` or `planar`, in FLOPs for each step of a short training


def convolve(x: Array, kernel: Array, *, stride: int, pad: Padding, dilation: int = 1) -> Array:
    """Correlates [height, width, batch, channels] with a [height, width, channels, filters] kernel."""
    kernel = as_plain(kernel, x, dilation)
    rows, columns = windows(x.shape, kernel.shape[:2], stride, pad)
    if is_depthwise(x, kernel):  # XLA's own form of it is many times slower than either of these
        form: Callable = (
            transformed if max(x.shape[:2]) <= _LONGEST_SIDE else partial(unfolded, layout="HWNC")
        )
        return form(x, kernel, stride=stride, pad=pad)
    return _fastest(rows, columns, x.shape[2], *kernel.shape[2:])(x, kernel, stride=stride, pad=pad)


def direct(x: Array, kernel: Array, *, stride: int, pad: Padding) -> Array:
    """Uses XLA's own convolution."""
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), pad.upper(), None, None, ("HWNC", "HWIO", "HWNC")
    )


def planar(x: Array, kernel: Array, *, stride: int, pad: Padding) -> Array:
    """Unfolds patches with the channels first, so that it copies long runs even if the channels are few."""
    rows, columns = windows(x.shape, kernel.shape[:2], stride, pad)
    x = jnp.pad(x.transpose(3, 0, 1, 2), [(0, 0), rows.padding, columns.padding, (0, 0)])
    x = jnp.concatenate(taps(rows, jnp.concatenate(taps(columns, x, 2)), 1))
    y = lax.dot_general(x.reshape(len(x), -1), kernel.reshape(len(x), -1), (([0], [0]), ([], [])))
    return y.reshape(*x.shape[1:], -1)


def transformed(x: Array, kernel: Array, *, stride: int, pad: Padding) -> Array:
    """Uses Winograd's or Fourier's form, as matrix products alone: few FLOPs, and no loop to compile."""
    down, across = map(cheapest, windows(x.shape, kernel.shape[:2], stride, pad))
    x = along(across.data, along(down.data, x, 0), 1)
    kernel = along(across.kernel, along(down.kernel, kernel, 0), 1)
    y = x * kernel if is_depthwise(x, kernel) else lax.dot_general(x, kernel, (([3], [2]), ([0, 1], [0, 1])))
    return along(down.output, along(across.output, y, 1), 0)


def _fastest(rows: Window, columns: Window, batch: int, channels: int, filters: int) -> Callable:
    """Picks the form whose forward pass and two gradients cost least, with all costs converted to FLOPs."""
    unfolded_values = rows.outputs * columns.outputs * batch * rows.size * columns.size * channels
    plain = planar if channels <= _FEW_CHANNELS else direct
    plain_cost = unfolded_values * 6 * (filters + _VALUE)
    if min(rows.size, columns.size) == 1:  # along one side, the transforms save too little
        return partial(unfolded, layout="HWNC")
    side = max(rows.length, columns.length)
    if side > _LONGEST_SIDE:
        return plain
    products = len(cheapest(rows).data) * len(cheapest(columns).data)
    maps = batch * (channels + filters) * (6 * side + 6 * _VALUE)
    kernels = channels * filters * (4 * rows.size + 5 * _VALUE)
    cost = products * (6 * batch * channels * filters + maps + kernels)
    return transformed if cost < plain_cost + _COMPILING else plain
