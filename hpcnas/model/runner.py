"""Runs a saved model's Flax module over any number of images, with this device's tuned kernels."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

from hpcnas.architecture.network import Placed
from hpcnas.model.classifier import Classifier, EnsembleClassifier
from hpcnas.training.backend import detect
from hpcnas.training.cpu.kernels import CPU_KERNELS
from hpcnas.training.kernels.tuned import GPU_KERNELS
from hpcnas.training.metrics import softmax

_BATCH = 128
_MOST_VALUES = 2**24  # in one layer of one batch, so that large images come in smaller batches


class Runner:
    def __init__(
        self, module: Classifier | EnsembleClassifier, variables: dict, placed: list[Placed]
    ) -> None:
        """`placed` are all the module's layers."""
        widest = max(math.prod(shape) for layer in placed for shape in (layer.input, layer.output))
        self.batch = max(1, min(_BATCH, _MOST_VALUES // widest))
        self._for_device, backend = module.for_device, detect()
        tuned = module.clone(kernels=GPU_KERNELS if backend.fused else CPU_KERNELS, dtype=backend.dtype)
        self._logits = partial(backend.jit(tuned.apply), variables)
        self._features = partial(backend.jit(partial(tuned.apply, method="embed")), variables)

    def probabilities(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """Yields [images, classes] for each batch of the pixels [images, height, width, channels]."""
        return map(softmax, self._in_batches(self._logits, pixels))

    def features(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """Yields [images, features] for each batch."""
        return self._in_batches(self._features, pixels)

    def _in_batches(
        self, compute: Callable[[np.ndarray], jax.Array], pixels: np.ndarray
    ) -> Iterator[np.ndarray]:
        for start in range(0, len(pixels), self.batch):
            images = pixels[start : start + self.batch]
            # Always a full batch, since each new shape would be compiled anew.
            full = np.resize(images, (self.batch, *images.shape[1:]))
            yield np.asarray(compute(self._for_device(full)), np.float32)[: len(images)]
