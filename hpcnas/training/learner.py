"""The interface through which the training loop trains a network, whatever the device."""

import math
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from hpcnas.architecture import Architecture, Task
from hpcnas.training.batches import Feed, mixed
from hpcnas.training.initialisers import KERNEL_INITIALISERS
from hpcnas.training.operations import variance
from hpcnas.training.recipes import Recipe
from hpcnas.training.variables import Arrays, SeenMoments, Variables

_IMAGES_FOR_STATISTICS = 2048


class Step(NamedTuple):
    """Holds the inputs that differ from one training step to the next."""

    plan: np.ndarray
    labels: np.ndarray
    sample_weights: np.ndarray  # how much each image counts
    learning_rate: Any
    noise: np.ndarray  # from `Learner.noise`


class CompiledNetwork(Protocol):
    """Computes logits for batches of one size, which are laid out as the backend wants them."""

    batch: int

    def infer(self, weights: Arrays, x: Array) -> Array: ...


def cross_entropy(logits: Array, step: Step, smoothing: float) -> tuple[Array, Array]:
    """Returns the weighted mean of the images' cross-entropy with smoothed labels, and each image's own."""
    targets = optax.smooth_labels(mixed(jax.nn.one_hot(step.labels, logits.shape[-1]), step.plan), smoothing)  # type: ignore[arg-type]
    losses = optax.softmax_cross_entropy(logits.astype(jnp.float32), targets)
    return jnp.mean(step.sample_weights * losses), losses


class Learner(ABC):
    """Holds one network's weights and optimiser state, and takes the training steps that update them."""

    network: CompiledNetwork
    state: Any  # a tree of arrays: all that a checkpoint needs

    def __init__(self, architecture: Architecture, task: Task, recipe: Recipe) -> None:
        self.variables = Variables(architecture, task)
        self.steps_for_statistics = math.ceil(_IMAGES_FOR_STATISTICS / recipe.batch)
        self._kernel_initialiser = KERNEL_INITIALISERS[recipe.initialiser]
        self._recent: deque[tuple[int, SeenMoments]] = deque()  # the last calls, with their numbers of steps
        self._recent_steps = 0

    @abstractmethod
    def compile(self, feed: Feed, scaling: np.ndarray, blank: Step) -> None:
        """Compiles what training will need, to time that apart. `blank` is any step of the right shape."""

    def start(self, seed: int, weights: Arrays | None = None) -> None:
        """Begins a training from these weights. Any that are missing are drawn afresh with this seed."""
        initial = self.variables.initial(seed, weights, self._kernel_initialiser)
        self._first_statistics = {
            name: initial[name] for name, own in self.variables.all.items() if own.is_measured
        }
        self.state = self._initial_state(initial)
        self._recent.clear()
        self._recent_steps = 0

    def noise(self, seed: int, step: int) -> np.ndarray:
        """Returns the random bits of one training step: a raw JAX key for each layer."""
        return (
            np.random.SeedSequence([seed, step]).generate_state(2 * len(self.variables.layers)).reshape(-1, 2)
        )

    def advance(self, feed: Feed, scaling: np.ndarray, steps: list[Step]) -> Array:
        """Takes up to the backend's `steps_a_call` steps, and returns the losses without waiting for them."""
        self.state, moments, losses = self._take(feed, scaling, steps)
        self._recent.append((len(steps), moments))
        self._recent_steps += len(steps)
        while self._recent_steps - self._recent[0][0] >= self.steps_for_statistics:
            self._recent_steps -= self._recent.popleft()[0]
        return losses

    def weights(self) -> Arrays:
        """Returns everything that inference needs, as it stands now, on the host.

        A batch norm's statistics are those of the last training batches taken together.
        """
        weights = self._first_statistics | self._state_weights()
        if self._recent:
            steps, seen = zip(*jax.device_get(list(self._recent)), strict=True)
            for mean_name, var_name in seen[0]:
                calls = np.array([moments[mean_name, var_name] for moments in seen], np.float64)
                mean, mean_square = np.average(calls, axis=0, weights=steps)
                weights |= {mean_name: np.float32(mean), var_name: np.float32(variance(mean, mean_square))}
        return weights

    def close(self) -> None:  # noqa: B027
        """Ends whatever processes it has started."""

    @abstractmethod
    def _initial_state(self, weights: Arrays) -> Any:
        """Returns the state in which a training from these weights begins."""

    @abstractmethod
    def _state_weights(self) -> Arrays:
        """Returns the parameters and carried statistics that the state holds, on the host."""

    @abstractmethod
    def _take(self, feed: Feed, scaling: np.ndarray, steps: list[Step]) -> tuple[Any, SeenMoments, Array]:
        """Returns the state after these steps, the mean of their moments, and the losses [steps, batch]."""
