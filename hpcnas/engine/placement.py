"""Groups idle devices for data-parallel training: a worker can lend its device to another on its host."""

from collections import defaultdict
from collections.abc import Iterable

from hpcnas.cluster.protocol import Ready


def pools(workers: Iterable[Ready]) -> list[list[Ready]]:
    """Returns each device once, in sets that can share a training."""
    neighbours = defaultdict(list)
    for worker in sorted(
        {worker.device: worker for worker in workers}.values(), key=lambda worker: worker.cores
    ):
        neighbours[worker.lends_within or worker.device].append(worker)
    return list(neighbours.values())


def groups(workers: Iterable[Ready], size: int) -> list[list[Ready]]:
    """Cuts the pools into groups of up to `size` devices, the fullest first. Its first leads a group."""
    found = [pool[start : start + size] for pool in pools(workers) for start in range(0, len(pool), size)]
    return sorted(found, key=len, reverse=True)
