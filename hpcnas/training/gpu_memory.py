"""Fits a training's batch to a GPU's memory, before anything is compiled."""

import math
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Var, jaxprs_in_params

from hpcnas.architecture import Architecture, Task
from hpcnas.architecture.blocks import Block
from hpcnas.training.backend import Backend
from hpcnas.training.gpu_program import SMALL_SHARE
from hpcnas.training.kernels.tuned import GPU_KERNELS
from hpcnas.training.memory import LEAST_BATCH
from hpcnas.training.network import Network, training_pass
from hpcnas.training.variables import Arrays, Variables

_USABLE = 0.95 - 3 * SMALL_SHARE  # the allocator fragments, and small programs run beside a large one
# tests/training/test_absent_gpu.py checks these against the compiler's figures.
_STATE_BYTES = 16  # of a parameter: itself, the optimiser's state, and the copy that inference takes
_UPDATE_BYTES = 24  # of a parameter, during a step: its gradient, and the optimiser's temporaries
_WORKSPACE_BYTES = 1 << 27  # for cuBLAS
_WORKING_BYTES = 4  # more for each value of the largest operation: its gradient, or a copy in float32


def fitting_batch(
    architecture: Architecture, task: Task, batch: int, backend: Backend, images_bytes: int, share: float
) -> int:
    """Halves the batch until a step is estimated to fit beside the images, and the other trainings' weights.

    The GPU runs 1 / `share` trainings. The memory of their steps does not add up: see `GpuProgram`.
    """
    # Resized copies of the images may join them.
    room = _USABLE * backend.memory_bytes - min(2 * images_bytes, backend.resident_bytes)
    room -= _STATE_BYTES * architecture.cost(task).params * (1 / share - 1)
    while batch >= 2 * LEAST_BATCH and training_bytes(architecture, task, batch, backend) > room:
        batch //= 2
    return batch


def training_bytes(architecture: Architecture, task: Task, batch: int, backend: Backend) -> float:
    """Estimates the most memory that a training takes on each GPU, apart from the images that stay there."""
    batch = math.ceil(batch / backend.gpus)
    kept, largest = _values(architecture.layers, task, batch, backend.dtype)
    maps = np.dtype(backend.dtype).itemsize * kept + _WORKING_BYTES * largest
    sent = backend.steps_a_call * batch * math.prod(task.shape)  # if the images do not stay
    return maps + sent + (_STATE_BYTES + _UPDATE_BYTES) * architecture.cost(task).params + _WORKSPACE_BYTES


@lru_cache(maxsize=256)
def _values(layers: tuple[Block, ...], task: Task, batch: int, dtype: str) -> tuple[int, int]:
    """Counts the values that a forward pass keeps for the gradients, and those of its largest operation.

    It traces the network, since the kernels decide what a convolution or an attention multiplies.
    """
    module = Network(Architecture(layers), task.classes, GPU_KERNELS)
    variables = Variables(module.architecture, task)
    weights = {name: jax.ShapeDtypeStruct(own.shape, own.dtype) for name, own in variables.all.items()}
    trained = {name: weights.pop(name) for name in variables.params.keys() - variables.frozen}

    def forward(trained: Arrays, others: Arrays, x: Array, key: Array) -> Any:
        return training_pass(module, variables.nested(trained | others), x, key)

    images = jax.ShapeDtypeStruct((batch, *task.shape), dtype)
    traced = jax.make_jaxpr(forward)(trained, weights, images, np.zeros(2, np.uint32)).jaxpr
    equation: Any
    after_trained = set(traced.invars[: len(trained)])
    kept = batch * sum(math.prod(layer.input) for layer in module.architecture.place(task))
    largest = images.size
    for equation in traced.eqns:
        values = _multiplied(equation) or sum(result.aval.size for result in equation.outvars)
        largest = max(largest, values)
        if any(isinstance(given, Var) and given in after_trained for given in equation.invars):
            after_trained.update(equation.outvars)
            kept += _multiplied(equation)
    return kept, largest


def _multiplied(equation: Any) -> int:
    """Counts the values that enter or leave the matrix products and convolutions within an operation."""
    if equation.primitive.name in ("dot_general", "conv_general_dilated"):
        return sum(array.aval.size for array in (*equation.invars, *equation.outvars))
    inner = (own for jaxpr in jaxprs_in_params(equation.params) for own in jaxpr.eqns)
    return equation.params.get("length", 1) * sum(map(_multiplied, inner))
