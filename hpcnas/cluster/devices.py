"""Shares a node's GPUs and cores among its workers."""

import os
import socket
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hpcnas.cluster import nvidia
from hpcnas.training.job import GPUS_TOGETHER

Device = Literal["auto", "cpu", "gpu"]

GPU_SLOTS = 4  # a candidate fills a fraction of a GPU, and the others train while one compiles
GPU_MEMORY = 0.85  # the share that a GPU's workers take; CUDA and the compiled programs need the rest


class Allowed(NamedTuple):
    """What a worker may use."""

    cores: tuple[int, ...]
    gpus: dict[str, str]  # as `identified_gpus` returns them


@dataclass(frozen=True)
class Placement:
    host: str
    cores: tuple[int, ...]
    gpu: str | None = None  # an entry of CUDA_VISIBLE_DEVICES
    gpu_name: str = ""  # unique among the node's GPUs
    sharers: int = 1  # workers on that GPU or, without one, on the node
    workers_on_node: int = 1
    gpus_on_node: tuple[str, ...] = ()  # the UUIDs of the GPUs that any worker of the node can see
    lends_gpu: bool = False  # whether the node's workers each have a GPU, and can see each other's

    @property
    def name(self) -> str:
        return f"{self.host}:{self.gpu_name or f'cpu{self.cores[0]}+{len(self.cores)}'}"

    @property
    def slots(self) -> int:
        return max(1, GPU_SLOTS // self.sharers) if self.gpu else 1

    @property
    def lends_within(self) -> str:
        """Names the workers that can borrow this one's device, if any can."""
        if self.gpu is None:
            return self.host
        return f"{self.host}:gpus" if self.lends_gpu else ""

    def environment(self, lent_gpus: tuple[str, ...] = ()) -> dict[str, str]:
        """Returns the trainer's environment. It names the platform, so that JAX cannot fall back to a CPU."""
        if self.gpu is None:
            return {
                "JAX_PLATFORMS": "cpu",
                "OPENBLAS_NUM_THREADS": "1",  # its idle threads would spin on XLA's cores
                # glibc would hand large buffers back to the kernel, and fault them in again, at every step.
                "MALLOC_MMAP_MAX_": "0",
                "MALLOC_ARENA_MAX": "1",  # a thread's own arena would do so in spite of the other two
                "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
            }
        visible = ",".join([self.gpu, *lent_gpus])
        gpu = {"JAX_PLATFORMS": "cuda", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}
        gpu[GPUS_TOGETHER] = str(1 + len(lent_gpus))
        if os.environ.keys() & {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"}:
            return gpu
        return gpu | {"XLA_CLIENT_MEM_FRACTION": f"{GPU_MEMORY / self.sharers:.3f}"}


def own_cores() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0)))


def visible_gpus(device: Device) -> list[str]:
    """Lists the node's GPUs that this process may use, as entries of CUDA_VISIBLE_DEVICES."""
    if device == "cpu" or (device == "auto" and os.environ.get("JAX_PLATFORMS") == "cpu"):
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in map(str.strip, listed.split(",")) if gpu not in ("", "-1", "NoDevFiles")]
    cards = nvidia.query("index")
    # If there are GPUs that cannot be used, the trainer has to fail on them and say so, not take the CPU.
    return ["0"] if cards is None or nvidia.has_only_amd_gpus() else [index for (index,) in cards]


def identified_gpus(device: Device) -> dict[str, str]:
    """Maps each visible GPU to its UUID. Where Slurm binds GPUs to tasks, every task calls its own GPU 0."""
    visible = visible_gpus(device)
    uuids = dict(nvidia.query("index", "uuid") or []) if visible else {}
    return {gpu: uuids.get(gpu, gpu) for gpu in visible}


def place(index: int, cores_of_workers: list[tuple[int, ...]], gpus: list[str]) -> Placement:
    """Returns the cores and GPU of worker number `index`, among workers that all see the same GPUs."""
    return place_among(index, [Allowed(cores, {gpu: gpu for gpu in gpus}) for cores in cores_of_workers])


def place_among(index: int, workers: list[Allowed]) -> Placement:
    """Returns the cores and GPU of the node's worker number `index`, given what each of them may use."""
    allowed, gpus = workers[index]
    rivals = [other for other, worker in enumerate(workers) if worker.cores == allowed]
    turn, parts = rivals.index(index), min(len(rivals), len(allowed))
    turn %= parts
    cores = allowed[turn * len(allowed) // parts : (turn + 1) * len(allowed) // parts]
    on_cpu = Placement(socket.gethostname(), cores, sharers=len(workers), workers_on_node=len(workers))
    if not gpus:
        return on_cpu
    taken: list[str | None] = []
    for worker in workers:  # each takes the least used GPU that it can see
        taken.append(min(worker.gpus.values(), key=taken.count, default=None))
    gpu = next(gpu for gpu, uuid in gpus.items() if uuid == taken[index])
    all_see_the_same = all(worker.gpus == gpus for worker in workers)
    return replace(
        on_cpu,
        gpu=gpu,
        gpu_name=f"gpu{gpu}" if all_see_the_same or gpus[gpu] == gpu else gpus[gpu],
        sharers=taken.count(taken[index]),
        gpus_on_node=tuple({uuid: None for worker in workers for uuid in worker.gpus.values()}),
        lends_gpu=all_see_the_same and len(workers) <= len(gpus),
    )
