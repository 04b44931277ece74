"""The tuned kernels for feature maps that are laid out [height, width, batch, channels]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from hpcnas.training import operations
from hpcnas.training.cpu.convolution import convolve
from hpcnas.training.kernels.tuned import tuned_for
from hpcnas.training.network import Kernels

TO_STORED, FROM_STORED = (1, 2, 0, 3), (2, 0, 1, 3)  # transpositions between Flax's layout and this one

TUNED: dict[Callable, Callable] = tuned_for("HWNC") | {
    operations.convolve: convolve,
    operations.linear: operations.linear,
    operations.global_avg_pool: lambda x: x.mean((0, 1)),
    operations.flatten: lambda x: operations.flatten(from_stored(x)),
}


def to_stored(x: Array) -> Array:
    return x.transpose(TO_STORED) if x.ndim == 4 else x


def from_stored(x: Array) -> Array:
    return x.transpose(FROM_STORED) if x.ndim == 4 else x


@dataclass(frozen=True)
class Kernel:
    """An operation with its settings. Equal kernels on equal shapes share one compiled program."""

    operation: Callable
    settings: tuple[tuple[str, Any], ...] = ()

    def __call__(self, *arrays: Array) -> list[Array]:
        """Runs the tuned form. The first array and the first result are in the stored layout."""
        return jax.tree.leaves(TUNED[self.operation](*arrays, **dict(self.settings)))


class _CpuKernels(Kernels):
    """Runs the tuned kernels within one program. XLA cancels the transpositions between neighbours."""

    def run(self, operation: Callable, *arrays: Array, **settings: Any) -> Any:
        if operation not in TUNED:
            return super().run(operation, *arrays, **settings)
        y, *others = Kernel(operation, tuple(settings.items()))(to_stored(arrays[0]), *arrays[1:])
        return (from_stored(y), *others) if others else from_stored(y)


CPU_KERNELS = _CpuKernels()
