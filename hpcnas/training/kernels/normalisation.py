"""Batch norm over the last axis, with an optional ReLU, in as few passes over the data as XLA allows."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from hpcnas.architecture.blocks.batch_norm import EPSILON
from hpcnas.training.operations import variance


def normalise(x: Array, scale: Array, bias: Array, mean: Array, var: Array, *, relu: bool) -> Array:
    return _standardise(x, scale, bias, mean, lax.rsqrt(var + EPSILON), relu)


def normalise_batch(x: Array, scale: Array, bias: Array, *, relu: bool) -> tuple[Array, Array, Array]:
    """Normalises by the batch's statistics. Its custom gradient treats the returned moments as constants."""
    return _normalise_batch(x, scale, bias, relu)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _normalise_batch(x: Array, scale: Array, bias: Array, relu: bool) -> tuple[Array, Array, Array]:
    return _forward(x, scale, bias, relu)[0]


def _standardise(x: Array, scale: Array, bias: Array, mean: Array, inverse: Array, relu: bool) -> Array:
    y = ((x - _spread(mean, x)) * _spread(scale * inverse, x) + _spread(bias, x)).astype(x.dtype)
    return jnp.maximum(y, 0) if relu else y


def _spread(of_channels: Array, like: Array) -> Array:
    return lax.broadcast_in_dim(of_channels, like.shape, [like.ndim - 1])


def _per_channel(x: Array) -> Array:
    return lax.reduce_sum(x, tuple(range(x.ndim - 1)))


def _forward(x: Array, scale: Array, bias: Array, relu: bool) -> tuple:
    wide, share = x.astype(jnp.float32), len(scale) / x.size
    total, squares = _per_channel(wide), _per_channel(wide * wide)
    mean, mean_square = total * share, squares * share
    inverse = lax.rsqrt(variance(mean, mean_square) + EPSILON)
    y = _standardise(x, scale, bias, mean, inverse, relu)
    return (y, mean, mean_square), (x, y, scale, mean, inverse)


def _backward(relu: bool, saved: tuple, gradients: tuple) -> tuple[Array, Array, Array]:
    x, y, scale, mean, inverse = saved
    share = len(scale) / x.size
    gradient = (gradients[0] * (y > 0) if relu else gradients[0]).astype(jnp.float32)
    of_bias = _per_channel(gradient)
    of_scale = (_per_channel(gradient * x) - mean * of_bias) * inverse
    through_var = (x - _spread(mean, x)) * _spread(share * inverse * of_scale, x)
    of_x = _spread(scale * inverse, x) * (gradient - _spread(share * of_bias, x) - through_var)
    return of_x.astype(x.dtype), of_scale, of_bias


_normalise_batch.defvjp(_forward, _backward)
