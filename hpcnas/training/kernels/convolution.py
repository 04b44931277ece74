"""Convolution as one matrix product."""

import jax.numpy as jnp
from jax import Array

from hpcnas.architecture.geometry import Padding, windows
from hpcnas.training.kernels import Layout, spatial_axes
from hpcnas.training.kernels.windows import taps


def unfolded(x: Array, kernel: Array, *, stride: int, pad: Padding, layout: Layout) -> Array:
    """Multiplies every pixel's patch by the kernel. It suits few channels, and an untuned cuDNN."""
    down, across = spatial_axes(layout)
    rows, columns = windows((x.shape[down], x.shape[across]), kernel.shape[:2], stride, pad)
    x = jnp.pad(x, [{"H": rows.padding, "W": columns.padding}.get(axis, (0, 0)) for axis in layout])
    x = jnp.concatenate(taps(rows, jnp.concatenate(taps(columns, x, across), 3), down), 3)
    return (x.reshape(-1, x.shape[3]) @ kernel.astype(x.dtype).reshape(x.shape[3], -1)).reshape(
        *x.shape[:3], -1
    )
