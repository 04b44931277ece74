"""The operations that the built-in blocks are made of, in plain JAX.

Feature maps are [batch, height, width, channels]. Weights are float32, and are cast to the input's type.
A device may swap any of these functions for a tuned kernel with the same arguments.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from hpcnas.architecture.activations import ACTIVATIONS
from hpcnas.architecture.blocks.batch_norm import EPSILON
from hpcnas.architecture.geometry import Padding


def convolve(x: Array, kernel: Array, *, stride: int, pad: Padding, dilation: int = 1) -> Array:
    """Correlates a feature map with a [height, width, channels of one group, filters] kernel."""
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        pad.upper(),
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def linear(x: Array, kernel: Array) -> Array:
    """Multiplies the last axis by an [inputs, units] kernel."""
    return x @ kernel.astype(x.dtype)


def bias_and_activate(x: Array, bias: Array, *, act: str) -> Array:
    """Adds a bias to each channel, and applies the activation of this name."""
    return activate(x + bias.astype(x.dtype), act=act)


def activate(x: Array, *, act: str) -> Array:
    """Applies the activation of this name."""
    return ACTIVATIONS[act].function(jax.nn, x)


def normalise(x: Array, scale: Array, bias: Array, mean: Array, var: Array, *, relu: bool) -> Array:
    """Applies batch norm with known statistics: scale (x - mean) / sqrt(var + epsilon) + bias."""
    y = ((x - mean) * (scale * lax.rsqrt(var + EPSILON)) + bias).astype(x.dtype)
    return nn.relu(y) if relu else y


def normalise_batch(x: Array, scale: Array, bias: Array, *, relu: bool) -> tuple[Array, Array, Array]:
    """Normalises by the batch's own statistics. Also returns each channel's mean and mean square."""
    values = x.astype(jnp.float32).reshape(-1, x.shape[-1])
    mean, mean_square = values.mean(0), (values * values).mean(0)
    return normalise(x, scale, bias, mean, variance(mean, mean_square), relu=relu), mean, mean_square


def variance(mean: Array, mean_square: Array) -> Array:
    """Returns the variance that these moments give, which rounding must not make negative."""
    return (mean_square - mean * mean).clip(min=0)


def max_pool(x: Array, *, size: int, stride: int, pad: Padding) -> Array:
    return nn.max_pool(x, (size, size), (stride, stride), pad.upper())


def tile_max(x: Array, *, tile: tuple[int, int]) -> Array:
    padding = [(0, -side % size) for side, size in zip(x.shape[1:3], tile, strict=True)]
    return nn.max_pool(x, tile, tile, padding)


def avg_pool(x: Array, *, size: int, stride: int, pad: Padding) -> Array:
    return nn.avg_pool(x, (size, size), (stride, stride), pad.upper(), count_include_pad=False).astype(
        x.dtype
    )


def global_avg_pool(x: Array) -> Array:
    return x.mean((1, 2))


def flatten(x: Array) -> Array:
    return x.reshape(len(x), -1)


def dropout(x: Array, key: Array, *, rate: float) -> Array:
    """Zeroes each value with the chance `rate`, and scales the others up to keep the mean."""
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
