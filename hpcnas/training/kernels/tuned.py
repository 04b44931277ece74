"""Maps each operation to the tuned kernel that replaces it."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
from jax import Array

from hpcnas.training import operations
from hpcnas.training.kernels import Layout, convolution, elementwise, normalisation, pooling
from hpcnas.training.network import Kernels


def tuned_for(layout: Layout) -> dict[Callable, Callable]:
    """Maps operations to their tuned forms for feature maps in this layout."""
    return {
        operations.convolve: partial(convolution.unfolded, layout=layout),
        operations.max_pool: partial(pooling.max_pool, layout=layout),
        operations.tile_max: partial(pooling.tile_max, layout=layout),
        operations.avg_pool: partial(pooling.avg_pool, layout=layout),
        operations.normalise: normalisation.normalise,
        operations.normalise_batch: normalisation.normalise_batch,
        operations.bias_and_activate: elementwise.bias_and_activate,
        operations.activate: elementwise.activate,
        operations.dropout: elementwise.dropout,
    }


class _GpuKernels(Kernels):
    def __init__(self) -> None:
        # Within a network's one program, `jit` saves tracing a kernel again for a shape that any network had.
        self._tuned, self._traced = tuned_for("NHWC"), lru_cache(256)(self._jitted)

    def run(self, operation: Callable, *arrays: Array, **settings: Any) -> Any:
        return self._traced(operation, **settings)(*arrays)

    def _jitted(self, operation: Callable, **settings: Any) -> Callable:
        return jax.jit(partial(self._tuned.get(operation, operation), **settings))


GPU_KERNELS = _GpuKernels()
