"""One network in training: its weights, its optimiser's state, and the step that moves them."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from hpcnas.architecture import Architecture, Task
from hpcnas.training.backend import Backend
from hpcnas.training.batches import Feed, batch_maker
from hpcnas.training.network import Network
from hpcnas.training.optimisers import State, groups_for
from hpcnas.training.packing import Arrays
from hpcnas.training.recipes import Recipe
from hpcnas.training.stage import zeros

_IMAGES_FOR_MOMENTS = 2048


def initial_weights(shapes: Arrays, seed: int) -> dict[str, np.ndarray]:
    """Glorot-uniform kernels as in Keras, unit scales and zero biases, drawn on the host."""
    random, weights = np.random.default_rng(seed), {}
    for name, each in shapes.items():
        if name.endswith("kernel"):
            limit = math.sqrt(6 / (math.prod(each.shape[:-2]) * sum(each.shape[-2:])))
            weights[name] = (2 * random.random(each.shape, np.float32) - 1) * limit
        else:
            weights[name] = np.full(each.shape, name.endswith("scale"), np.float32)
    return weights


@cache
def _loss_and_gradient(smoothing: float, backend: Backend) -> Callable:
    def loss(logits: Array, labels: Array, weights: Array) -> Array:
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
        return jnp.mean(weights * optax.softmax_cross_entropy(logits.astype(jnp.float32), targets))

    return backend.part(jax.value_and_grad(loss))


class Step(NamedTuple):
    """What differs from one training step to the next."""

    plan: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # how much each image counts
    rate: Any
    noise: np.ndarray  # a uint32 for each stage


class Learner:
    def __init__(self, architecture: Architecture, task: Task, recipe: Recipe, backend: Backend) -> None:
        self.network = Network(architecture, task, recipe.batch, backend)
        self._backend, self._make_batch = backend, batch_maker(backend)
        self._loss = _loss_and_gradient(recipe.smoothing, backend)
        self._groups = groups_for(self.network.params, recipe.optimiser, recipe.wd, backend)
        self._take_steps = backend.jit(self._scan_steps, donate_argnums=0)
        calls = math.ceil(_IMAGES_FOR_MOMENTS / recipe.batch / backend.steps_a_call)
        self._recent_sums: deque[Arrays] = deque(maxlen=calls)

    def compile(self, feed: Feed, scaling: np.ndarray, blank: Step) -> None:
        """Compiles whatever earlier networks have not."""
        network, x = self.network, feed.batch(blank.plan, scaling)
        self.reset({name: np.zeros(each.shape, np.float32) for name, each in network.params.items()})
        if self._backend.fused:
            with ThreadPoolExecutor(1) as thread:
                inferred = thread.submit(network.infer, zeros(network.params | network.moments), x)
                self.advance(feed, scaling, [blank]).block_until_ready()
                inferred.result()
            return
        for _, stage in network.chain:
            stage.compile()
        self._loss(zeros(stage.output), blank.labels, blank.weights)
        for group, state in zip(self._groups, self.state, strict=True):
            group.update(state, zeros(network.params), blank.rate)

    def start(self, seed: int, weights: Arrays | None = None) -> None:
        """Begins a training from these weights. Any that are missing are drawn afresh with this seed."""
        self.reset(initial_weights(self.network.params, seed) | (weights or {}))

    def noise(self, seed: int, step: int) -> np.ndarray:
        """Returns the random bits of one training step, for dropout."""
        return np.random.SeedSequence([seed, step]).generate_state(len(self.network.chain))

    def reset(self, weights: Arrays) -> None:
        self.state = [group.start(weights) for group in self._groups]
        self._recent_sums.clear()

    def advance(self, feed: Feed, scaling: np.ndarray, steps: list[Step]) -> Array:
        """Takes up to the backend's `steps_a_call` steps. Gives their loss without waiting for it."""
        idle = [steps[-1]._replace(rate=np.float32(0))] * (self._backend.steps_a_call - len(steps))
        images, plans = feed.source([step.plan for step in steps + idle])
        steps = [step._replace(plan=plan) for step, plan in zip(steps + idle, plans, strict=True)]
        if self._backend.fused:
            stacked = Step(*map(np.stack, zip(*steps, strict=True)))
            self.state, (sums, loss) = self._take_steps(self.state, stacked, images, scaling)
        else:
            self.state, (sums, loss) = self._step(self.state, steps[0], images, scaling)
        self._recent_sums.append(sums)
        return loss

    def weights(self) -> Arrays:
        """Everything that inference needs, as it stands now, on the host."""
        weights = self.network.moments_from(jax.device_get(list(self._recent_sums)))
        for group, state in zip(self._groups, self.state, strict=True):
            weights |= group.packing.unpack_on_host(state.weights)
        return weights

    def gradients(self, params: Arrays, step: Step, images: Any, scaling: Any) -> tuple[Arrays, Arrays, Any]:
        """With each batch norm's sums, and the loss."""
        x = self._make_batch(images, step.plan, scaling)
        logits, sums, tape = self.network.forward(params, x, step.noise)
        loss, gradient = self._loss(logits, step.labels, step.weights)
        return self.network.backward(tape, gradient), sums, loss

    def close(self) -> None:
        """Ends whatever processes it has."""

    def _scan_steps(self, state: list[State], steps: Step, images: Array, scaling: Array) -> tuple:
        outputs: tuple
        state, outputs = jax.lax.scan(partial(self._step, images=images, scaling=scaling), state, steps)
        return state, jax.tree.map(lambda each: each.mean(0), outputs)

    def _step(self, state: list[State], step: Step, images: Any, scaling: Any) -> tuple:
        groups = list(zip(self._groups, state, strict=True))
        params: Arrays = {}
        for group, own in groups:
            params |= group.packing.unpack(own.weights)
        gradients, sums, loss = self.gradients(params, step, images, scaling)
        return [group.update(own, gradients, step.rate) for group, own in groups], (sums, loss)
