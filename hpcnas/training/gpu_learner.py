"""Trains the Flax module with `jax.grad` and Optax, as one program that takes several steps a call."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from hpcnas.architecture import Architecture, Task
from hpcnas.architecture.blocks import Block
from hpcnas.training import optimisers
from hpcnas.training.backend import Backend
from hpcnas.training.batches import Feed, batch_maker
from hpcnas.training.gpu_program import GpuProgram
from hpcnas.training.kernels.tuned import GPU_KERNELS
from hpcnas.training.learner import Learner, Step, cross_entropy
from hpcnas.training.network import Network, training_pass
from hpcnas.training.recipes import Optimiser, Recipe
from hpcnas.training.variables import Arrays, SeenMoments, Variables, host_zeros, zeros

_KEPT_NETWORKS = 64  # this many networks' programs stay compiled, in case their training continues


class TrainState(NamedTuple):
    params: Arrays
    optimiser: optax.OptState
    statistics: Arrays  # those that are carried from step to step


class _Settings(NamedTuple):
    """The recipe's numbers that a program takes as arguments, so that it serves any of their values."""

    weight_decay: Any
    smoothing: Any


class _Programs:
    """Holds a network's training and inference programs, for all its rungs, seeds and learning settings."""

    def __init__(self, layers: tuple[Block, ...], task: Task, optimiser: Optimiser, backend: Backend) -> None:
        self._variables = variables = Variables(Architecture(layers), task)
        self._module = Network(Architecture(layers), task.classes, GPU_KERNELS)
        self._optimiser = partial(optimisers.transformation, variables, optimiser)
        self._make_batch, self._split = batch_maker(backend), backend.split
        params = {name: jax.ShapeDtypeStruct(own.shape, own.dtype) for name, own in variables.params.items()}
        self.optimiser_state = jax.eval_shape(self._optimiser(0.0).init, params)
        self.train = GpuProgram(self._scan, backend, donate_argnums=0)
        self.infer = GpuProgram(self._infer, backend)

    def _infer(self, weights: Arrays, x: Array) -> Any:
        return self._module.apply(self._variables.nested(weights), self._split(x))

    def _scan(
        self,
        state: TrainState,
        steps: Step,
        counted: Array,
        images: Array,
        scaling: Array,
        settings: _Settings,
    ) -> tuple:
        def step_if_counted(state: TrainState, given: tuple[Step, Array]) -> tuple[TrainState, tuple]:
            step, counts = given
            x = self._split(self._make_batch(images, step.plan, scaling))
            moved, measured = self._step(state, step, x, settings)
            nothing = jax.tree.map(jnp.zeros_like, measured)
            # A select, since a branch would make the GPU wait for the host.
            return jax.tree.map(partial(jnp.where, counts), (moved, measured), (state, nothing))

        state, (moments, losses) = jax.lax.scan(step_if_counted, state, (steps, counted))
        return state, jax.tree.map(lambda by_step: by_step.sum(0) / counted.sum(), moments), losses

    def _step(
        self, state: TrainState, step: Step, x: Array, settings: _Settings
    ) -> tuple[TrainState, tuple[SeenMoments, Array]]:
        def loss_of(params: Arrays) -> tuple[Array, tuple]:
            frozen = {name: state.params[name] for name in self._variables.frozen}  # and not differentiated
            variables = self._variables.nested(params | frozen | state.statistics)
            logits, *changed = training_pass(self._module, variables, x, step.noise[0])  # type: ignore[arg-type]
            loss, losses = cross_entropy(logits, step, settings.smoothing)
            return loss, (*changed, losses)

        gradients, (moments, statistics, losses) = jax.grad(loss_of, has_aux=True)(state.params)
        updates, memory = self._optimiser(settings.weight_decay).update(
            gradients, state.optimiser, state.params
        )
        params = optax.apply_updates(state.params, optax.tree.scale(-step.learning_rate, updates))
        seen, carried = self._variables.by_saved_name(moments, statistics)
        return TrainState(params, memory, carried), (seen, losses)  # type: ignore[arg-type]


_shared_programs = lru_cache(_KEPT_NETWORKS)(_Programs)


class _JittedNetwork:
    def __init__(self, batch: int, program: GpuProgram) -> None:
        self.batch, self._program = batch, program

    def infer(self, weights: Arrays, x: Array) -> Array:
        return self._program(weights, x)


class GpuLearner(Learner):
    """Trains one network on a GPU, or on several together. The tests also run it on a CPU."""

    def __init__(self, architecture: Architecture, task: Task, recipe: Recipe, backend: Backend) -> None:
        super().__init__(architecture, task, recipe)
        self._programs = _shared_programs(architecture.layers, task, recipe.optimiser, backend)
        self.network = _JittedNetwork(recipe.batch, self._programs.infer)
        self._settings = jax.device_put(_Settings(np.float32(recipe.wd), np.float32(recipe.smoothing)))
        self._steps_a_call = backend.steps_a_call

    def compile(self, feed: Feed, scaling: np.ndarray, blank: Step) -> None:
        weights = host_zeros(self.variables.all)
        self.start(0, weights)
        with ThreadPoolExecutor(1) as thread:
            inferred = thread.submit(self.network.infer, zeros(weights), feed.batch(blank.plan, scaling))
            self.advance(feed, scaling, [blank]).block_until_ready()
            inferred.result()

    def _initial_state(self, weights: Arrays) -> TrainState:
        params = {name: weights[name] for name in self.variables.params}
        statistics = {name: weights[name] for name in self.variables.carried}
        # These optimisers all begin with zeros, which need no compiling.
        memory = zeros(self._programs.optimiser_state)
        # The state is donated to the program, so it must not share the caller's memory.
        return TrainState(*jax.device_put((params, memory, statistics), may_alias=False))

    def _state_weights(self) -> Arrays:
        return jax.tree.map(np.array, jax.device_get(self.state.params | self.state.statistics))

    def _take(self, feed: Feed, scaling: np.ndarray, steps: list[Step]) -> tuple[Any, SeenMoments, Array]:
        """Pads a short call with steps that count for nothing, since a shorter one would be compiled anew."""
        padded = steps + steps[-1:] * (self._steps_a_call - len(steps))
        images, plans = feed.source([step.plan for step in padded])
        stacked = Step(*map(np.stack, zip(*padded, strict=True)))._replace(plan=np.stack(plans))
        counted = np.arange(len(padded)) < len(steps)
        return self._programs.train(self.state, stacked, counted, images, scaling, self._settings)
