"""Flax initialisers that NumPy can draw too, which spares a new network a second of compiling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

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


def _uniform(scale: float, mode: Literal["fan_in", "fan_avg"]) -> Initialiser:
    """Returns a uniform initialiser whose variance is `scale` divided by the fan-in or the mean fan."""

    def on_host(random: np.random.Generator, shape: Shape) -> np.ndarray:
        fan = math.prod(shape[:-2]) * (shape[-2] if mode == "fan_in" else sum(shape[-2:]) / 2)
        return (2 * random.random(shape, np.float32) - 1) * math.sqrt(3 * scale / fan)

    return Initialiser(nn.initializers.variance_scaling(scale, mode, "uniform"), on_host)


GLOROT_UNIFORM = _uniform(1, "fan_avg")
# PyTorch's weights are the smaller, so the first steps change them more and a short training gets further.
KERNEL_INITIALISERS = {"glorot": GLOROT_UNIFORM, "pytorch": _uniform(1 / 3, "fan_in")}
ZEROS = Initialiser(nn.initializers.zeros, lambda _, shape: np.zeros(shape, np.float32))
ONES = Initialiser(nn.initializers.ones, lambda _, shape: np.ones(shape, np.float32))
