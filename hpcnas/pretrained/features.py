"""Runs a frozen backbone over images on a worker's device."""

from collections.abc import Iterator
from functools import lru_cache

import jax
import numpy as np
from safetensors.numpy import load_file

from hpcnas.architecture import Task, parse
from hpcnas.training.backend import Backend
from hpcnas.training.batches import ordered_plans
from hpcnas.training.cpu.graph import GraphNetwork
from hpcnas.training.kernels.tuned import GPU_KERNELS
from hpcnas.training.network import Network
from hpcnas.training.trainer import Trainer
from hpcnas.training.variables import Variables

# A batch's FLOPs on a CPU: enough to hide the time that reading the weights takes, and little more.
_CPU_BATCH_FLOPS = 6.4e10
_LEAST_BATCH, _MOST_BATCH = 4, 64


class _Embedder:
    """Holds a network without its output layer, and its weights on the device."""

    def __init__(self, text: str, file: str, task: Task, backend: Backend) -> None:
        architecture = parse(text)
        variables = Variables(architecture, task, with_output=False)
        self._weights = jax.device_put(variables.initial(0, load_file(file)))
        if backend.fused:
            module, self.batch = Network(architecture, task.classes, GPU_KERNELS), _MOST_BATCH
            self._infer = backend.jit(lambda own, x: module.apply(variables.nested(own), x, method="embed"))
        else:
            fitting = _CPU_BATCH_FLOPS / max(architecture.cost(task).flops, 1)
            self.batch = 1 << int(np.log2(np.clip(fitting, _LEAST_BATCH, _MOST_BATCH)))
            self._infer = GraphNetwork(variables, self.batch, backend).infer

    def __call__(self, x: jax.Array) -> np.ndarray:
        return np.asarray(self._infer(self._weights, x), np.float32)


_embedder = lru_cache(1)(_Embedder)  # a worker gets many slices of one network in a row


def in_batches(
    trainer: Trainer, text: str, file: str, indices: np.ndarray, scaling: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields [batch, features] for these images in their order. Repeated images fill the last batch."""
    embed = _embedder(text, file, trainer.task, trainer.backend)
    for plan in ordered_plans(indices, trainer.feed.shape, embed.batch):
        yield embed(trainer.feed.batch(plan, scaling))
