"""The choices that differ between a CPU and a GPU.

On a CPU, compiling is slow and calling a program is cheap, so a step is a chain of small programs that
networks share. On a GPU each call costs more than a layer's work, so a network gets one program of its own.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hpcnas.training import kernel_cache
from hpcnas.training.kernels import Layout

_YNNPACK_TAKES = "xla_cpu_experimental_ynn_fusion_type"
_CPU_OPTIONS = {
    # Less time in the compiler, for loops that are as fast; higher levels turn masks into slow branches.
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    # Convolutions stay with Eigen, whose kernel gradient is twice as fast as YNNPACK's.
    _YNNPACK_TAKES: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE",
}
# Trying out tilings and algorithms makes compiling some twenty times as slow.
GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


@dataclass(frozen=True)
class Backend:
    layout: Layout
    dtype: str  # of feature maps; weights are always float32
    fused: bool = False  # whether a network is one program
    steps_a_call: int = 1
    memory_bytes: int = 0  # of a GPU, that this process may use
    resident_bytes: int = 0  # images up to this size are copied to the device once, others batch by batch
    options: tuple[tuple[str, Any], ...] = ()
    mesh: Mesh | None = None  # of several GPUs that train together; each holds all weights and images

    def across(self, devices: Sequence[jax.Device]) -> Backend:
        """Returns the choices for data-parallel training on these GPUs, once they have passed a check."""
        shared = replace(self, mesh=Mesh(np.array(devices), "batch"))
        rows = np.arange(8 * len(devices), dtype=np.float32).reshape(-1, 2)
        np.testing.assert_array_equal(shared.jit(lambda x: shared.split(x).sum(0))(rows), rows.sum(0))
        return shared

    @property
    def gpus(self) -> int:
        """Counts the devices that train together."""
        return self.mesh.size if self.mesh else 1

    def split(self, batch: Array) -> Array:
        """Gives each GPU a slice of a batch, within a program. XLA adds the collectives that it needs."""
        if not self.mesh or len(batch) % self.mesh.size:
            return batch
        return jax.lax.with_sharding_constraint(batch, NamedSharding(self.mesh, PartitionSpec("batch")))

    @property
    def everywhere(self) -> NamedSharding | None:
        """Returns the sharding that replicates an array on all the GPUs, or None for a single device."""
        return NamedSharding(self.mesh, PartitionSpec()) if self.mesh else None

    def for_long_sums(self) -> Backend:
        """Leaves matrix products to Eigen, which beats YNNPACK on long sums."""
        swapped = {_YNNPACK_TAKES: "LIBRARY_FUSION_TYPE_REDUCE"}
        return replace(self, options=tuple((name, swapped.get(name, value)) for name, value in self.options))

    def jit(self, function: Callable, **how: Any) -> Callable:
        if self.mesh:
            how |= {"in_shardings": self.everywhere, "out_shardings": self.everywhere}
        return jax.jit(function, compiler_options=dict(self.options) or None, **how)

    def part(self, function: Callable, **how: Any) -> Callable:
        """Compiles a piece of a training step. Inside a fused program, `jit` still saves tracing it again."""
        return jax.jit(function, **how) if self.fused else self.jit(function, **how)

    def whole(self, function: Callable, **how: Any) -> Callable:
        """Compiles a function that calls `part`s into one program if `fused`, or else leaves it as it is."""
        return self.jit(function, **how) if self.fused else function


def for_gpu(memory_bytes: int, dtype: str = "bfloat16") -> Backend:
    """Returns the choices for a GPU with this much memory. They also work on a CPU, slowly, for tests."""
    return Backend(
        "NHWC",
        dtype,
        fused=True,
        steps_a_call=10,
        memory_bytes=memory_bytes,
        resident_bytes=memory_bytes // 3,
    )


@cache
def detect() -> Backend:
    """Returns the choices for this process's device."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing over to a thread only costs time
    device = jax.devices()[0]
    if device.platform == "cpu":
        # Memory-mapped images already lie in a CPU's memory, in one copy for all of a node's ranks.
        return Backend("HWNC", "float32", options=_accepted(_CPU_OPTIONS))
    has_bfloat16 = float(getattr(device, "compute_capability", "8")) >= 8
    backend = for_gpu(device.memory_stats()["bytes_limit"], "bfloat16" if has_bfloat16 else "float32")
    options = _accepted(GPU_OPTIONS)
    with_cache = (*options, *kernel_cache.shared_kernels().items())
    return replace(
        backend, options=with_cache if kernel_cache.computes_rightly(dict(with_cache)) else options
    )


def _accepted(options: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Keeps the options that this release of XLA knows. They only affect speed."""
    probe, accepted = jax.jit(lambda: None).lower(), []
    for name, value in options.items():
        with suppress(jax.errors.JaxRuntimeError):
            probe.compile({name: value})
            accepted.append((name, value))
    return tuple(accepted)
