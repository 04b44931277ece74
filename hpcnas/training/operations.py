"""The Flax modules that every layer is made of. Each is small, so that many networks share its programs."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpcnas.architecture.layers import Activation, Padding
from hpcnas.training.kernels import Layout, spatial_axes
from hpcnas.training.kernels.convolution import convolve
from hpcnas.training.kernels.normalisation import normalise, normalise_batch
from hpcnas.training.kernels.pooling import average_pool, max_pool

# All of them rise monotonically, which lets max pooling go first.
ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "relu": lambda x: x * (x > 0),
    "leaky_relu": lambda x: x * (0.1 + 0.9 * (x >= 0)).astype(x.dtype),
    "tanh": jnp.tanh,
    "sigmoid": nn.sigmoid,
    "hard_sigmoid": lambda x: jnp.clip(0.2 * x + 0.5, 0, 1),  # Keras's of 2018, not JAX's
    "linear": lambda x: x,
}

# The gradient works these out again: saving masks would take another loop, to compile and to run.
_recomputed = partial(jax.checkpoint, prevent_cse=False)

# Only shapes are taken from here: `learner.initial_weights` draws the values, which needs no compiling.
_SHAPE_ONLY = nn.initializers.zeros


class Mode(NamedTuple):
    layout: Layout
    noise: Array | None  # a uint32 that seeds dropout; None outside training


class Convolve(nn.Module):
    filters: int
    size: int
    stride: int
    pad: Padding

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        kernel = self.param("kernel", _SHAPE_ONLY, (self.size, self.size, x.shape[-1], self.filters))
        return convolve(x, kernel.astype(x.dtype), self.stride, self.pad, mode.layout)


class Project(nn.Module):
    units: int

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        return x @ self.param("kernel", _SHAPE_ONLY, (x.shape[-1], self.units)).astype(x.dtype)


class Activate(nn.Module):
    """Adds the bias first."""

    act: Activation

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        bias = self.param("bias", _SHAPE_ONLY, x.shape[-1:])
        return _recomputed(lambda x, bias: ACTIVATIONS[self.act](x + bias.astype(x.dtype)))(x, bias)


class Normalise(nn.Module):
    """Training reports each batch's sums; `mean` and `var` are set from the last of them."""

    relu: bool

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        scale, bias = (self.param(name, _SHAPE_ONLY, x.shape[-1:]) for name in ("scale", "bias"))
        if mode.noise is None:
            mean, var = (self.variable("moments", name, jnp.zeros_like, bias) for name in ("mean", "var"))
            return normalise(x, scale, bias, mean.value, var.value, self.relu)
        y, sums = normalise_batch(x, scale, bias, self.relu)
        self.put_variable("batch", "sums", sums)
        return y


class Pool(nn.Module):
    average: bool
    size: int
    stride: int
    pad: Padding

    def __call__(self, x: Array, mode: Mode) -> Array:
        pool = average_pool if self.average else max_pool
        return pool(x, self.size, self.stride, self.pad, mode.layout)


class Average(nn.Module):
    def __call__(self, x: Array, mode: Mode) -> Array:
        return x.mean(spatial_axes(mode.layout))


class Flatten(nn.Module):
    """Features come out in the order height, width, channel, whatever the layout."""

    def __call__(self, x: Array, mode: Mode) -> Array:
        x = jnp.moveaxis(x, mode.layout.index("N"), 0)
        return x.reshape(len(x), -1)


class Drop(nn.Module):
    rate: float

    def __call__(self, x: Array, mode: Mode) -> Array:
        return x if mode.noise is None else _recomputed(self._drop)(x, mode.noise)

    def _drop(self, x: Array, noise: Array) -> Array:
        # An integer hash of each position: it compiles and runs far faster than jax.random does.
        bits = lax.iota(jnp.uint32, math.prod(x.shape)).reshape(x.shape) + noise
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
        kept = bits >= np.uint32(self.rate * 2**32)
        return x * (kept.astype(x.dtype) / (1 - self.rate))
