"""Flax initialisers that NumPy can draw too, which spares a new network a second of compiling."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
import jax
import numpy as np

from hpcnas.architecture import Shape


@jax.tree_util.register_static
@dataclass(frozen=True)
class Initialiser:
    """Holds two ways to draw from one distribution."""

    in_flax: Callable[[jax.Array, Shape], jax.Array]
    on_host: Callable[[np.random.Generator, Shape], np.ndarray]


def _glorot_uniform(random: np.random.Generator, shape: Shape) -> np.ndarray:
    limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    return (2 * random.random(shape, np.float32) - 1) * limit


GLOROT_UNIFORM = Initialiser(nn.initializers.glorot_uniform(), _glorot_uniform)
ZEROS = Initialiser(nn.initializers.zeros, lambda _, shape: np.zeros(shape, np.float32))
ONES = Initialiser(nn.initializers.ones, lambda _, shape: np.ones(shape, np.float32))
