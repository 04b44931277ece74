"""Applies the optimisers to packed vectors, whose few lengths all networks share."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from hpcnas.architecture import Shape
from hpcnas.training import muon
from hpcnas.training.backend import Backend
from hpcnas.training.cpu.packing import Packing
from hpcnas.training.cpu.programs import KEPT_PROGRAMS
from hpcnas.training.optimisers import DIRECTIONS, assign, is_matrix
from hpcnas.training.recipes import Optimiser, Recipe
from hpcnas.training.variables import Arrays, Variables, zeros


class GroupState(NamedTuple):
    params: Array
    memory: Any  # Optax's state
    decay: Array  # for each parameter; an argument, since a constant this large would slow the compiler


class ParameterGroup:
    """Updates the parameters that one optimiser is in charge of."""

    def __init__(self, optimiser: Optimiser, shapes: dict[str, Shape], wd: float, backend: Backend) -> None:
        self._optimiser, self._wd, self._shapes, self._backend = optimiser, wd, shapes, backend
        self.packing = Packing(shapes)

    def start(self, params: Arrays) -> GroupState:
        vector = jax.device_put(self.packing.pack(params))
        memory = zeros(jax.eval_shape(DIRECTIONS[self._optimiser].init, vector))
        if not self._wd:
            return GroupState(vector, memory, jax.device_put(np.float32(0)))
        decay = {name: np.full(shape, self._wd * is_matrix(shape)) for name, shape in self._shapes.items()}
        return GroupState(vector, memory, jax.device_put(self.packing.pack(decay)))

    def update(
        self,
        state: GroupState,
        gradients: Arrays,
        learning_rate: Any,
        orthogonalise: Callable[[Arrays], Arrays] = muon.orthogonalise,
    ) -> GroupState:
        (params, memory, decay), gradient = state, self.packing.pack(gradients)
        if self._optimiser != "muon":
            update = self._program(_steer_and_move)
            params, memory = update(self._optimiser, memory, gradient, params, decay, learning_rate)
            return GroupState(params, memory, decay)
        direction, memory = self._program(_steer)(self._optimiser, memory, gradient)
        matrices = orthogonalise(self.packing.unpack(direction))  # in NumPy, which has nothing to compile
        params = self._program(_move)(self.packing.pack(matrices), params, decay, learning_rate)
        return GroupState(params, memory, decay)

    def _program(self, function: Callable) -> Callable:
        return _shared_update(function, self.packing.length, self._backend)


class FrozenGroup(ParameterGroup):
    """Holds the parameters that are not trained."""

    def start(self, params: Arrays) -> GroupState:
        return GroupState(jax.device_put(self.packing.pack(params)), None, jax.device_put(np.float32(0)))

    def update(self, state: GroupState, *_: Any) -> GroupState:  # type: ignore[override]
        return state


def parameter_groups(variables: Variables, recipe: Recipe, backend: Backend) -> list[ParameterGroup]:
    """Makes a group for each optimiser. Their order, and the order within them, is part of a checkpoint."""
    members: dict[tuple[type[ParameterGroup], Optimiser], dict[str, Shape]] = {}
    for name, optimiser in assign(variables, recipe.optimiser).items():
        kind = FrozenGroup if name in variables.frozen else ParameterGroup
        members.setdefault((kind, optimiser), {})[name] = variables.params[name].shape
    return [kind(optimiser, shapes, recipe.wd, backend) for (kind, optimiser), shapes in members.items()]


def _steer(optimiser: Optimiser, memory: Any, gradient: Array) -> tuple[Any, Any]:
    return DIRECTIONS[optimiser].update(gradient, memory)


def _move(direction: Array, params: Array, decay: Array, learning_rate: Array) -> Array:
    return params - learning_rate * (direction + decay * params)


def _steer_and_move(optimiser: Optimiser, memory: Any, gradient: Array, *rest: Array) -> tuple[Array, Any]:
    direction, memory = _steer(optimiser, memory, gradient)
    return _move(direction, *rest), memory


@lru_cache(KEPT_PROGRAMS)
def _shared_update(function: Callable, length: int, backend: Backend) -> Callable:
    """Jits the function anew for each length, so that JAX frees a program when this cache drops it."""
    how = {"static_argnums": 0, "donate_argnums": 1} if function in (_steer, _steer_and_move) else {}
    return backend.jit(lambda *arguments: function(*arguments), **how)
