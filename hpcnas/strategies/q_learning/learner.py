"""A value function's weights, and the two compiled programs that use them: scoring and fitting."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hpcnas.strategies.q_learning.rule import Rule
from hpcnas.strategies.q_learning.values import VALUE_FUNCTIONS, Memory, ValueFunction

# Rank 0 must leave the GPUs to the workers. They would inherit an environment variable, but not this.
jax.config.update("jax_platforms", "cpu")

Tree = Any


class ValueLearner:
    def __init__(self, value_function: str, rule: Rule, rows: np.ndarray, seed: int) -> None:
        """`rows` holds the features of every action, as [actions, columns]."""
        self._function, self._rule, self._rows = VALUE_FUNCTIONS[value_function](rows.shape[1]), rule, rows
        self.blank = self._function.blank(1)
        # Programs run where their arguments lie, also in a process that had already opened a GPU.
        on_cpu = jax.device_put(np.uint32(seed), jax.devices("cpu")[0])
        self._weights, self._moments = _start(self._function, rule, on_cpu)

    def score(self, memory: Memory) -> tuple[Memory, np.ndarray]:
        """Returns, for every action at once, the memory after it and its Q-value."""
        return jax.tree.map(np.asarray, _score(self._function, self._weights, memory, self._rows))

    def pick(self, memories: Memory, place: int) -> Memory:
        return jax.tree.map(lambda memory: memory[place : place + 1], memories)

    def after(self, rows: np.ndarray) -> Memory:
        """Returns the memory after one padded episode."""
        return _read(self._function, self._weights, rows)[0]

    def last_values(self, rows: np.ndarray) -> np.ndarray:
        """Returns the Q-value of each padded episode's last action."""
        return np.asarray(_read(self._function, self._weights, rows)[1])[-1]

    def fit(self, rows: np.ndarray, targets: np.ndarray) -> None:
        """Takes one gradient step. `targets` is [episodes, n], for each padded episode's last n steps."""
        self._weights, self._moments = _fit(
            self._function, self._rule, self._weights, self._moments, rows, targets
        )


def _optimiser(rule: Rule) -> optax.GradientTransformation:
    return optax.adam(rule.lr) if rule.adam else optax.sgd(rule.lr)


@partial(jax.jit, static_argnums=(0, 1))
def _start(function: ValueFunction, rule: Rule, seed: jax.Array) -> tuple[Tree, Tree]:
    key = jax.random.key(seed, impl="rbg")  # the default generator takes seconds to compile
    weights = function.init(key, function.blank(1), jnp.zeros((1, function.columns)))
    return weights, _optimiser(rule).init(weights)


@partial(jax.jit, static_argnums=0)
def _score(function: ValueFunction, weights: Tree, memory: Memory, rows: jax.Array) -> Any:
    return function.apply(weights, jax.tree.map(lambda part: part.repeat(len(rows), 0), memory), rows)


@partial(jax.jit, static_argnums=0)
def _read(function: ValueFunction, weights: Tree, rows: jax.Array) -> tuple[Memory, jax.Array]:
    """Reads rows [episodes, steps, columns], and returns the last memories and Q-values [steps, episodes]."""

    def step(memory: Memory, row: jax.Array) -> tuple[Memory, Any]:
        following, q = function.apply(weights, memory, row)
        is_action = row.any(-1, keepdims=True)
        return jax.tree.map(partial(jnp.where, is_action), following, memory), q

    return jax.lax.scan(step, function.blank(len(rows)), rows.swapaxes(0, 1))


@partial(jax.jit, static_argnums=(0, 1))
def _fit(
    function: ValueFunction, rule: Rule, weights: Tree, moments: Tree, rows: jax.Array, targets: jax.Array
) -> tuple[Tree, Tree]:
    steps = targets.shape[1]

    def loss(weights: Tree) -> jax.Array:
        q = _read(function, weights, rows)[1].T
        return (optax.l2_loss(q[:, -steps:], targets) * rows[:, -steps:].any(-1)).sum() / len(rows)

    changes, moments = _optimiser(rule).update(jax.grad(loss)(weights), moments)
    return optax.apply_updates(weights, changes), moments
