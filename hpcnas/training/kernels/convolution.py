"""Convolution as one matrix product."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpcnas.architecture.geometry import Padding, windows
from hpcnas.training.kernels import Layout, spatial_axes
from hpcnas.training.kernels.windows import taps


def is_depthwise(x: Array, kernel: Array) -> bool:
    """Tells whether each of several channels has one filter of its own."""
    return kernel.shape[2] == 1 < x.shape[-1] == kernel.shape[3]


def as_plain(kernel: Array, x: Array, dilation: int) -> Array:
    """Fills the gaps of a dilated or grouped kernel with zeros. A depthwise one keeps its one channel."""
    if dilation > 1:
        kernel = lax.pad(kernel, np.float32(0), [(0, 0, dilation - 1)] * 2 + [(0, 0, 0)] * 2)
    (*_, channels, filters), groups = kernel.shape, x.shape[-1] // kernel.shape[2]
    if groups == 1 or is_depthwise(x, kernel):
        return kernel
    within_group = np.kron(
        np.eye(groups, dtype=np.float32), np.ones((channels, filters // groups), np.float32)
    )
    return jnp.tile(kernel, (groups, 1)) * within_group


def unfolded(
    x: Array, kernel: Array, *, stride: int, pad: Padding, layout: Layout, dilation: int = 1
) -> Array:
    """Multiplies every pixel's patch by the kernel. It suits few channels, and an untuned cuDNN."""
    kernel, (down, across) = as_plain(kernel, x, dilation), spatial_axes(layout)
    rows, columns = windows((x.shape[down], x.shape[across]), kernel.shape[:2], stride, pad)
    x = jnp.pad(x, [{"H": rows.padding, "W": columns.padding}.get(axis, (0, 0)) for axis in layout])
    if is_depthwise(x, kernel):
        shifted = (tap for row in taps(rows, x, down) for tap in taps(columns, row, across))
        return sum(map(jnp.multiply, shifted, kernel.astype(x.dtype).reshape(-1, x.shape[3]), strict=False))  # type: ignore[return-value]
    x = jnp.concatenate(taps(rows, jnp.concatenate(taps(columns, x, across), 3), down), 3)
    return (x.reshape(-1, x.shape[3]) @ kernel.astype(x.dtype).reshape(x.shape[3], -1)).reshape(
        *x.shape[:3], -1
    )
