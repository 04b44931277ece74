"""The three value functions. Each reads one action at a time: (memory, row) -> (memory, Q).

The memory stands for the network so far and has a fixed size, so one compiled step serves every depth.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

Memory = Any  # a tree of arrays

_LSTM_UNITS = 128
_USUAL_DEPTH = 4  # divides the sums, whose size could otherwise make the linear update diverge


class ValueFunction(nn.Module):
    columns: int  # of an action's row

    @nn.nowrap
    def blank(self, count: int) -> Memory:
        """Returns the memories of `count` networks that have no layers yet."""
        return np.zeros((count, self.columns), np.float32)


class Linear(ValueFunction):
    """Q = w . [sum of the rows so far, the action's row, 1]"""

    @nn.compact
    def __call__(self, sums: Memory, rows: jax.Array) -> tuple[Memory, jax.Array]:
        q = nn.Dense(1, kernel_init=nn.initializers.zeros)(jnp.hstack([sums, rows]))
        return sums + rows / _USUAL_DEPTH, q[:, 0]


class Mlp(ValueFunction):
    """Computes Q with two hidden layers, from the same inputs as `Linear`."""

    @nn.compact
    def __call__(self, sums: Memory, rows: jax.Array) -> tuple[Memory, jax.Array]:
        hidden = jnp.hstack([sums, rows])
        for units in (128, 64):
            hidden = nn.relu(nn.Dense(units)(hidden))
        return sums + rows / _USUAL_DEPTH, nn.sigmoid(nn.Dense(1)(hidden))[:, 0]


class Lstm(ValueFunction):
    """Computes Q with an LSTM. It is the only value function that sees the order of the layers."""

    @nn.nowrap
    def blank(self, count: int) -> Memory:
        return (np.zeros((count, _LSTM_UNITS), np.float32),) * 2

    @nn.compact
    def __call__(self, memory: Memory, rows: jax.Array) -> tuple[Memory, jax.Array]:
        # Flax's orthogonal default takes longer to compile than all the rest.
        cell = nn.OptimizedLSTMCell(_LSTM_UNITS, recurrent_kernel_init=nn.initializers.lecun_uniform())
        memory, hidden = cell(memory, rows)
        return memory, nn.sigmoid(nn.Dense(1)(hidden))[:, 0]


VALUE_FUNCTIONS = {"linear": Linear, "mlp": Mlp, "lstm": Lstm}
