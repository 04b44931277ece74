"""Runs a saved model's Flax module over any number of images, with this device's tuned kernels."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpcnas.architecture.network import Placed
from hpcnas.cluster.devices import own_cores
from hpcnas.model.classifier import Classifier, EnsembleClassifier
from hpcnas.training.backend import detect
from hpcnas.training.cpu.kernels import CPU_KERNELS
from hpcnas.training.kernels.tuned import GPU_KERNELS
from hpcnas.training.metrics import softmax

_GPU_BATCH, _CPU_BATCH = 128, 64
_BATCHES_A_CALL = 16
# These bound the memory for large images, by the number of values in the network's widest layer.
_VALUES_A_BATCH = 2**23
_VALUES_AT_ONCE = 2**25  # in all the batches of one call, and in the batches of all threads


class Runner:
    """Compiles a module once, and runs it on a GPU or on all of this process's cores.

    A call loops over several batches, since each call pays page faults for its scratch memory.
    On a CPU each core makes its own calls, since one batch is too small to share among many.
    """

    def __init__(
        self, module: Classifier | EnsembleClassifier, variables: dict, placed: list[Placed]
    ) -> None:
        """`placed` are all the module's layers."""
        backend, self._for_device = detect(), module.for_device
        widest = max(math.prod(shape) for layer in placed for shape in (layer.input, layer.output))
        self._batch = max(1, min(_GPU_BATCH if backend.fused else _CPU_BATCH, _VALUES_A_BATCH // widest))
        room = max(1, _VALUES_AT_ONCE // (self._batch * widest))
        self._images_a_call = self._batch * min(_BATCHES_A_CALL, room)
        self._threads = 1 if backend.fused else min(len(own_cores()), room)
        self.images_at_once = self._threads * self._images_a_call  # that keep every thread busy

        tuned = module.clone(kernels=GPU_KERNELS if backend.fused else CPU_KERNELS, dtype=backend.dtype)
        jit = backend.jit if backend.fused else jax.jit  # a CPU's options favour compiling over running
        self._logits, self._features = (
            partial(jit(partial(_first_batches, partial(tuned.apply, method=method))), variables)
            for method in (None, "embed")
        )

    def probabilities(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """Yields [images, classes] for each stretch of the pixels [images, height, width, channels]."""
        return map(softmax, self._run(self._logits, pixels))

    def features(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """Yields [images, features] for each stretch of the pixels."""
        return self._run(self._features, pixels)

    def _run(self, compute: Callable[[np.ndarray, int], Array], pixels: np.ndarray) -> Iterator[np.ndarray]:
        def call(start: int) -> np.ndarray:
            images = pixels[start : start + self._images_a_call]
            # Always the same shape, since each new one would be compiled anew.
            padded = np.zeros((self._images_a_call, *images.shape[1:]), images.dtype)
            padded[: len(images)] = images
            batches = self._for_device(padded).reshape(-1, self._batch, *images.shape[1:])
            results = np.asarray(compute(batches, math.ceil(len(images) / self._batch)))
            return results.reshape(len(padded), -1)[: len(images)].astype(np.float32)

        with ThreadPoolExecutor(self._threads) as threads:
            yield from threads.map(
                call, range(0, len(pixels), self._images_a_call), buffersize=2 * self._threads
            )


def _first_batches(apply: Callable, variables: dict, batches: Array, count: int) -> Array:
    """Applies a module to the first `count` batches. The results of the others stay zero."""
    apply = jax.jit(apply)  # so that it is traced only once
    one = jax.eval_shape(apply, variables, batches[0])

    def step(number: Array, results: Array) -> Array:
        return results.at[number].set(apply(variables, batches[number]))

    return lax.fori_loop(0, count, step, jnp.zeros((len(batches), *one.shape), one.dtype))
