"""A backend that compiles its programs for an NVIDIA card that is not there, and runs none of them.

It needs JAX's CUDA plugin and ptxas (the `offline` extra), but no driver.
"""

import os
import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

from hpcnas.cluster.devices import GPU_MEMORY
from hpcnas.training.backend import GPU_OPTIONS, Backend, for_gpu
from hpcnas.training.kernel_cache import shared_kernels

# JAX would otherwise refuse to load its plugin without cuDNN and cuBLAS, which compiling does not call.
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"


class Card(NamedTuple):
    capability: str
    dtype: str
    multiprocessors: int
    lanes: int  # of each multiprocessor, as are the next two
    threads: int
    shared_kib: int
    l2_mib: int
    gb_a_second: int
    ghz: float
    memory_bytes: int


CARDS = {
    "h100": Card(
        "major: 9 feature_extension: ACCELERATED_FEATURES",
        *("bfloat16", 132, 128, 2048, 227, 50, 3352, 1.98, 84_942_979_072),
    ),
    "t4": Card("major: 7 minor: 5", "float32", 40, 64, 1024, 64, 4, 320, 1.59, 15_828_320_256),
}
_LAUNCH = re.compile(r" (?:fusion|custom-call|copy|sort)\(")


@dataclass(frozen=True, eq=False)
class Program:
    """What the compiler made of one function. Calling it returns zeros."""

    name: str
    compiled: jax.stages.Compiled
    gpu: AbsentGpu

    def __call__(self, *_):
        self.gpu.called.append(self)
        results = self.compiled.out_info
        return jax.device_put(jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), results))

    def memory_analysis(self):
        return self.compiled.memory_analysis()

    @cached_property
    def launches(self) -> int:
        """The kernels of the program, with those in a loop counted once."""
        return len(_LAUNCH.findall(self.compiled.as_text()))

    @property
    def peak_bytes(self) -> int:
        """The memory that its arguments, temporaries and results take together."""
        sizes = self.memory_analysis()
        results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results


@dataclass(frozen=True, eq=False)
class AbsentGpu(Backend):
    """Its programs are compiled at their first call, and return zeros."""

    card: str = "h100"
    programs: list[Program] = field(default_factory=list)  # in the order of compiling
    called: list[Program] = field(default_factory=list)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def jit(self, function, **how):
        return _Jitted(super().jit(function, **how), self)


class _Jitted:
    """Stands in for what `jax.jit` returns."""

    def __init__(self, jitted, gpu: AbsentGpu) -> None:
        self._jitted, self._gpu, self._known = jitted, gpu, {}

    def __call__(self, *arguments):
        return self.lower(*arguments).compile()(*arguments)

    def lower(self, *arguments):
        leaves, structure = jax.tree.flatten(jax.tree.map(self._on_card, arguments))
        if (key := (structure, *leaves)) not in self._known:
            compiled = self._jitted.lower(*jax.tree.unflatten(structure, leaves)).compile()
            self._known[key] = Program(self._jitted.__name__, compiled, self._gpu)
            self._gpu.programs.append(self._known[key])
        return SimpleNamespace(compile=lambda: self._known[key])

    def _on_card(self, value):
        like = jax.typeof(value)
        return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=_sharding(self._gpu.card))


@cache
def absent_gpu(card: str) -> AbsentGpu:
    """Returns the choices that a trainer would make on one of CARDS."""
    usual = for_gpu(int(GPU_MEMORY * CARDS[card].memory_bytes), CARDS[card].dtype)
    # Kernels are for one kind of card, so each has its own file.
    kernels = {name: f"{file}-{card}" for name, file in shared_kernels().items()}
    return AbsentGpu(**vars(usual) | {"options": tuple((GPU_OPTIONS | kernels).items())}, card=card)


@cache
def _sharding(name: str) -> jax.sharding.Sharding:
    card = CARDS[name]
    facts = {
        "core_count": card.multiprocessors,
        "fpus_per_core": card.lanes,
        "threads_per_core_limit": card.threads,
        "shared_memory_per_core": card.shared_kib << 10,
        "shared_memory_per_block_optin": card.shared_kib << 10,
        "l2_cache_size": card.l2_mib << 20,
        "memory_bandwidth": card.gb_a_second * 10**9,
        "clock_rate_ghz": card.ghz,
        "device_memory_size": card.memory_bytes,
        # These are the same on every card.
        "threads_per_warp": 32,
        "shared_memory_per_block": 48 << 10,
        "block_dim_limit_x": 2**31 - 1,
        "thread_dim_limit_z": 64,
        **dict.fromkeys(("threads_per_block_limit", "thread_dim_limit_x", "thread_dim_limit_y"), 1024),
        **dict.fromkeys(("registers_per_core_limit", "registers_per_block_limit"), 1 << 16),
        **dict.fromkeys(("block_dim_limit_y", "block_dim_limit_z"), 2**16 - 1),
    }
    listed = " ".join(f"{fact}: {value}" for fact, value in facts.items())
    description = (
        f'platform_name: "CUDA" device_description_str: "{name}" '
        "dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 } "
        f"gpu_device_info {{ cuda_compute_capability {{ {card.capability} }} {listed} }}"
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=description, topology="1x1x1")
    return jax.sharding.make_single_device_sharding(topology.devices[0])
