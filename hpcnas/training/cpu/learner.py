"""Trains a network on one CPU worker, one step a call."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hpcnas.architecture import Architecture, Task
from hpcnas.training import muon
from hpcnas.training.backend import Backend
from hpcnas.training.batches import Feed, batch_maker
from hpcnas.training.cpu.graph import GraphNetwork
from hpcnas.training.cpu.optimiser import GroupState, parameter_groups
from hpcnas.training.learner import Learner, Step, cross_entropy
from hpcnas.training.recipes import Recipe
from hpcnas.training.variables import Arrays, SeenMoments, host_zeros, zeros


class PackedState(NamedTuple):
    groups: list[GroupState]
    statistics: Arrays  # those that are carried from step to step; the built-in blocks have none


class Gradients(NamedTuple):
    """The gradients of one batch, with what else its forward pass found."""

    of_params: Arrays
    moments: SeenMoments
    statistics: Arrays
    losses: Any  # of each image


class CpuLearner(Learner):
    """Chains programs that networks share, and keeps the weights in packed vectors."""

    def __init__(self, architecture: Architecture, task: Task, recipe: Recipe, backend: Backend) -> None:
        super().__init__(architecture, task, recipe)
        self.network = self._graph = GraphNetwork(self.variables, recipe.batch, backend)
        self._make_batch, self._loss = batch_maker(backend), _loss_and_gradient(recipe.smoothing, backend)
        self._groups = parameter_groups(self.variables, recipe, backend)
        self._logits = jax.ShapeDtypeStruct((recipe.batch, task.classes), np.float32)

    def compile(self, feed: Feed, scaling: np.ndarray, blank: Step) -> None:
        feed.batch(blank.plan, scaling)
        self._graph.compile()
        self._loss(zeros(self._logits), _for_loss(blank))
        nothing = host_zeros(self.variables.params)
        for group in self._groups:
            group.update(group.start(nothing), nothing, blank.learning_rate)

    def gradients(
        self, params: Arrays, statistics: Arrays, step: Step, images: Any, scaling: Any
    ) -> Gradients:
        """Runs one batch forward and backward."""
        x = self._make_batch(images, step.plan, scaling)
        logits, moments, statistics, tape = self._graph.forward(params | statistics, x, step.noise)
        gradient, losses = self._loss(logits, _for_loss(step))
        return Gradients(self._graph.backward(tape, gradient), moments, statistics, losses)

    def _initial_state(self, weights: Arrays) -> PackedState:
        statistics = {name: weights[name] for name in self.variables.carried}
        return PackedState([group.start(weights) for group in self._groups], statistics)

    def _state_weights(self) -> Arrays:
        return self._params() | jax.device_get(self.state.statistics)

    def _take(self, feed: Feed, scaling: np.ndarray, steps: list[Step]) -> tuple[Any, SeenMoments, Any]:
        (step,) = steps
        images, (plan,) = feed.source([step.plan])
        found = self.gradients(
            self._params(), self.state.statistics, step._replace(plan=plan), images, scaling
        )
        groups = zip(self._groups, self.state.groups, strict=True)
        moved = [
            group.update(state, found.of_params, step.learning_rate, self._orthogonalise)
            for group, state in groups
        ]
        return PackedState(moved, found.statistics), found.moments, np.asarray(found.losses)[None]

    def _orthogonalise(self, kernels: Arrays) -> Arrays:
        return muon.orthogonalise(kernels)

    def _params(self) -> Arrays:
        params: Arrays = {}
        for group, state in zip(self._groups, self.state.groups, strict=True):
            params |= group.packing.unpack(state.params)
        return params


def _for_loss(step: Step) -> Step:
    """Leaves out the noise, whose shape would make each depth of network compile the loss again."""
    return step._replace(noise=step.noise[:0])


@cache
def _loss_and_gradient(smoothing: float, backend: Backend) -> Callable:
    return backend.jit(jax.grad(partial(cross_entropy, smoothing=smoothing), has_aux=True))
