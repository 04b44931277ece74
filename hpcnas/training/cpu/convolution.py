"""Convolution in several forms, and the estimate that picks one for each shape."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from hpcnas.architecture.geometry import Padding, Window, windows
from hpcnas.training.cpu.bilinear import Algorithm, cheapest, with_shared_kernel
from hpcnas.training.kernels.convolution import as_plain, is_depthwise, unfolded
from hpcnas.training.kernels.windows import along, taps

_FEW_CHANNELS = 4
_LONGEST_SIDE = 128  # the transforms are dense, so their cost for a pixel grows with the side
_LARGE_KERNEL = 1 << 25  # values
# These costs are in FLOPs, and were fitted to the times of 230 shapes from the three spaces.
_UNFOLDING = 200  # one value of a patch, forward and backward; `planar` takes half
_MOVING = 80  # one value of a map or a kernel through memory, forward and backward
_COMPILING = 3e5  # the other forms' extra compile time, spread over a short training's images

_unfolded = partial(unfolded, layout="HWNC")


def convolve(x: Array, kernel: Array, *, stride: int, pad: Padding, dilation: int = 1) -> Array:
    """Correlates [height, width, batch, channels] with a [height, width, channels, filters] kernel."""
    form = fastest_form(x, kernel, stride=stride, pad=pad, dilation=dilation)
    return form(x, as_plain(kernel, x, dilation), stride=stride, pad=pad)


def fastest_form(x: Any, kernel: Any, *, stride: int, pad: Padding, dilation: int = 1) -> Callable:
    """Picks the form whose forward pass and two gradients cost least. It reads only the arrays' shapes."""
    height, width = ((size - 1) * dilation + 1 for size in kernel.shape[:2])
    rows, columns = windows(x.shape, (height, width), stride, pad)
    (batch, channels), filters = x.shape[2:], kernel.shape[3]
    is_small = max(x.shape[:2]) <= _LONGEST_SIDE
    if is_depthwise(x, kernel):  # XLA's own form of it is many times slower than either of these
        return transformed if is_small else _unfolded
    if height == width == 1:
        return _unfolded
    plain: Callable = planar if channels <= _FEW_CHANNELS else _unfolded if 1 in (height, width) else direct
    sizes = batch, channels, filters
    if not is_small or _takes_much_memory(rows, columns, *sizes):
        return plain
    if plain is direct and (rows.outputs < height or columns.outputs < width):  # it is then ten times slower
        return transformed
    patches = height * width * channels * (6 * filters + _UNFOLDING / (2 if plain is planar else 1))
    plain_cost = batch * (rows.outputs * columns.outputs * (patches + _MOVING * filters) + _COMPILING)
    cost = _transformed_cost(rows, columns, _algorithm_across(rows, columns, *sizes), *sizes)
    return transformed if cost < plain_cost else plain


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
    rows, columns = windows(x.shape, kernel.shape[:2], stride, pad)
    (batch, channels), filters, depthwise = x.shape[2:], kernel.shape[3], is_depthwise(x, kernel)
    down = cheapest(rows)
    across = cheapest(columns) if depthwise else _algorithm_across(rows, columns, batch, channels, filters)
    x = along(across.data, along(down.data, x, 0), 1)
    kernel = along(across.kernel, along(down.kernel, kernel, 0), 1)
    x = x.reshape(*kernel.shape[:2], -1, channels)  # tiles that share a kernel join the batch
    y = x * kernel if depthwise else lax.dot_general(x, kernel, (([3], [2]), ([0, 1], [0, 1])))
    y = y.reshape(len(y), -1, batch, filters)
    return along(down.output, along(across.output, y, 1), 0)


def _algorithm_across(rows: Window, columns: Window, *sizes: int) -> Algorithm:
    """Picks the algorithm along the width, given the numbers of images, channels and filters."""
    choices = cheapest(columns), with_shared_kernel(columns)
    return min(choices, key=lambda across: _transformed_cost(rows, columns, across, *sizes))


def _takes_much_memory(rows: Window, columns: Window, batch: int, channels: int, filters: int) -> bool:
    """Says whether the transformed kernel is large and exceeds the maps, which decide the batch size."""
    kernel = len(cheapest(rows).kernel) * len(
        _algorithm_across(rows, columns, batch, channels, filters).kernel
    )
    kernel *= channels * filters
    return kernel > max(_LARGE_KERNEL, rows.length * columns.length * batch * (channels + filters))


def _transformed_cost(
    rows: Window, columns: Window, across: Algorithm, batch: int, channels: int, filters: int
) -> float:
    """Estimates the time of `transformed` and its gradients, in units of one FLOP's time."""
    down = cheapest(rows)
    inward = channels * sum(side.length for side in (rows, columns) if side.size > 1)
    outward = filters * (len(down.output) + len(across.output))
    an_image = 8 * channels * filters + 7 * (inward + outward) + _MOVING * (channels + filters)
    return len(down.data) * (
        len(across.data) * batch * an_image + len(across.kernel) * _MOVING * channels * filters
    )
