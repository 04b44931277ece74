"""Activations and dropout. Their gradients compute the masks again: saving them would take another loop."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpcnas.training import operations

_recomputed = partial(jax.checkpoint, prevent_cse=False)


def bias_and_activate(x: Array, bias: Array, *, act: str) -> Array:
    return _recomputed(partial(operations.bias_and_activate, act=act))(x, bias)


def activate(x: Array, *, act: str) -> Array:
    return _recomputed(partial(operations.activate, act=act))(x)


def dropout(x: Array, key: Array, *, rate: float, stream: int = 0) -> Array:
    """Draws the mask by hashing each value's position, which compiles and runs far faster than jax.random.

    Masks of one key are independent if their `stream` differs.
    """

    def drop(x: Array, key: Array) -> Array:
        seed = key[0] + key[1] * np.uint32(stream) if stream else key[0]
        bits = lax.iota(jnp.uint32, x.size).reshape(x.shape) + seed
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finaliser
            bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
        kept = bits >= np.uint32(rate * 2**32)
        return x * (kept.astype(x.dtype) / (1 - rate))

    return _recomputed(drop)(x, jax.random.key_data(key))
