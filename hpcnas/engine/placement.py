"""Groups idle devices for data-parallel training: a worker can lend its device to another on its host."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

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
    found = []
    for pool in pools(workers):
        while pool:
            taken = min(size, len(pool))
            if pool[0].gpu:  # GPUs need equal slices of a batch
                taken = 2 ** (taken.bit_length() - 1)
            found.append(pool[:taken])
            pool = pool[taken:]
    return sorted(found, key=len, reverse=True)


def spread(free_slots: Iterable[int], workers: Mapping[int, Ready]) -> list[int]:
    """Orders the ranks of free slots so that every device gets one job before any gets a second."""
    places: dict[str, Iterator[int]] = defaultdict(count)
    return sorted(free_slots, key=lambda rank: next(places[workers[rank].device]))
