"""Computes a saved model with the code that scored it on the test images."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from hpcnas.errors import InputError
from hpcnas.training import inference
from hpcnas.training.backend import detect
from hpcnas.training.batches import Feed
from hpcnas.training.network import Network

if TYPE_CHECKING:
    from hpcnas.model.model import Model

_BATCH = 128
_MOST_VALUES = 2**24  # in one layer of one batch, so that large images come in smaller batches


class Runner:
    def __init__(self, model: "Model") -> None:
        placed = model.architecture.place(model.task)
        widest = max(math.prod(shape) for each in placed for shape in (each.input, each.output))
        self.batch = max(1, min(_BATCH, _MOST_VALUES // widest))
        self._backend = detect()
        self._network = Network(model.architecture, model.task, self.batch, self._backend)
        for name, expected in self._network.params.items():
            if name not in model.weights or model.weights[name].shape != expected.shape:
                raise InputError(f"the saved weights are not those of the saved architecture: see {name}")
        self._weights = jax.device_put(model.weights)
        self._scaling = model.card.scaling.constants()

    def probabilities(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """From uint8 [n, H, W, C], a batch at a time."""
        for start in range(0, len(pixels), self.batch):
            images = pixels[start : start + self.batch]
            # Always a full batch, since each new shape would be compiled anew.
            feed = Feed(np.resize(images, (self.batch, *images.shape[1:])), self._backend)
            logits = inference.logits(
                self._network, self._weights, feed, np.arange(len(images)), self._scaling
            )
            yield inference.softmax(logits)
