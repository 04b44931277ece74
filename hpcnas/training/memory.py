"""Fits a training's batch to the memory that it may use."""

import math
import os
import resource
from pathlib import Path

from hpcnas.architecture import Architecture, Task

LEAST_BATCH = 2  # batch norm needs two images
_USABLE = 0.8  # of the memory; JAX, the page cache and rank 0 need some too
# The most that a CPU took, among four networks on images of 96 to 1024 pixels.
_BYTES_A_VALUE = 24  # of a layer's largest map, with its gradient and the kernels' temporaries
_BYTES_A_PARAMETER = 40  # with its gradient, the optimiser's state and their packed copies


def fitting_batch(architecture: Architecture, task: Task, batch: int, memory_bytes: float) -> int:
    """Halves the batch until a training step is estimated to fit."""
    placed = architecture.place(task)
    room = _USABLE * memory_bytes - _BYTES_A_PARAMETER * sum(layer.cost.params for layer in placed)
    # A layer may widen its map before it pools it.
    values = sum(math.prod(layer.input[:-1]) * max(layer.input[-1], layer.output[-1]) for layer in placed)
    while batch >= 2 * LEAST_BATCH and batch * values * _BYTES_A_VALUE > room:
        batch //= 2
    return batch


def host_memory_bytes() -> int:
    """Returns the node's memory, or the job's limit if that is lower, as Slurm and containers set it."""
    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    # Some sites enforce these without control groups. They are in MiB, and 0 means no limit.
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", 0)) << 20)
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * cpus << 20)
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers):  # versions 2 and 1
            for level in (Path(group), *Path(group).parents):
                file = Path("/sys/fs/cgroup", controllers, *level.parts[1:], name)
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                    limits.append(int(limit))
    return min(limit for limit in limits if limit > 0)
