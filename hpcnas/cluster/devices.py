"""Shares a node's GPUs and cores among its workers."""

import os
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Device = Literal["auto", "cpu", "gpu"]

_GPU_SLOTS = 4  # a candidate fills a fraction of a GPU, and the others train while one compiles
_GPU_MEMORY = 0.85
_NO_DEVICES_FOUND = 6  # nvidia-smi's exit status


@dataclass(frozen=True)
class Placement:
    host: str
    cores: tuple[int, ...]
    gpu: str | None = None  # an entry of CUDA_VISIBLE_DEVICES
    sharers: int = 1  # workers on that GPU or, without one, on the node
    gpus_on_node: int = 0

    @property
    def name(self) -> str:
        return (
            f"{self.host}:gpu{self.gpu}" if self.gpu else f"{self.host}:cpu{self.cores[0]}+{len(self.cores)}"
        )

    @property
    def slots(self) -> int:
        return max(1, _GPU_SLOTS // self.sharers) if self.gpu else 1

    def environment(self) -> dict[str, str]:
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
        gpu = {"JAX_PLATFORMS": "cuda", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": self.gpu}
        if os.environ.keys() & {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"}:
            return gpu
        return gpu | {"XLA_CLIENT_MEM_FRACTION": f"{_GPU_MEMORY / self.sharers:.3f}"}


def own_cores() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0)))


def visible_gpus(device: Device) -> list[str]:
    """Lists the node's GPUs that this job may use."""
    if device == "cpu" or (device == "auto" and os.environ.get("JAX_PLATFORMS") == "cpu"):
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in map(str.strip, listed.split(",")) if gpu not in ("", "-1", "NoDevFiles")]
    if not shutil.which("nvidia-smi"):
        return []
    query = subprocess.run(["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], capture_output=True)
    if query.returncode and (query.returncode == _NO_DEVICES_FOUND or not Path("/dev/nvidiactl").exists()):
        return []
    # If the driver is broken, the trainer has to fail on it and say so, not take the CPU.
    return query.stdout.decode().split() if query.returncode == 0 else ["0"]


def place(index: int, cores_of_workers: list[tuple[int, ...]], gpus: list[str]) -> Placement:
    """Returns the cores and GPU of the node's worker number `index`, given the cores that each may use."""
    allowed = cores_of_workers[index]
    rivals = [other for other, cores in enumerate(cores_of_workers) if cores == allowed]
    turn, parts = rivals.index(index), min(len(rivals), len(allowed))
    turn %= parts
    cores = allowed[turn * len(allowed) // parts : (turn + 1) * len(allowed) // parts]
    if not gpus:
        return Placement(socket.gethostname(), cores, sharers=len(cores_of_workers))
    sharers = len(range(index % len(gpus), len(cores_of_workers), len(gpus)))
    return Placement(socket.gethostname(), cores, gpus[index % len(gpus)], sharers, len(gpus))
