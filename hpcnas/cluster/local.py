"""Runs workers as local processes, when there is no MPI launcher."""

import time
from multiprocessing.connection import wait

from hpcnas.cluster.devices import Allowed, identified_gpus, own_cores, place_among
from hpcnas.cluster.protocol import Lend, Order, Report, Setup
from hpcnas.cluster.worker import Worker
from hpcnas.planning.policy import Policy

_MOST_CPU_WORKERS = 16  # each holds a copy of JAX; beyond this they get more cores instead


class LocalPool:
    description = "processes of this machine, without MPI"

    def __init__(
        self,
        launched: float,
        workers: int | None = None,
        trainings: int | None = None,
        one_core_each: bool = False,
    ) -> None:
        """By default there is a worker for each GPU or, without any, for each core.

        If there will be only so many `trainings`, workers that they could not use are left out.
        """
        self._launched, self._count, self._trainings = launched, workers, trainings
        self._one_core_each = one_core_each
        self._workers: dict[int, Worker] = {}

    def start(self, setup: Setup) -> list[int]:
        cores, gpus = own_cores(), identified_gpus(setup.device)
        count = self._count or len(gpus) or min(len(cores), _MOST_CPU_WORKERS)
        if self._trainings:
            count = min(count, self._trainings * (1 if gpus else Policy.most_in_a_group))
        if self._one_core_each and not gpus:
            cores = cores[:count]
        for index in range(count):
            self._workers[index + 1] = Worker(setup, place_among(index, [Allowed(cores, gpus)] * count))
        return list(self._workers)

    def send(self, rank: int, order: Order | Lend) -> None:
        self._workers[rank].submit(order)

    def receive(self, timeout_s: float) -> list[tuple[int, Report]]:
        wait([worker.connection for worker in self._workers.values() if not worker.retired], timeout_s)
        return [(rank, report) for rank, worker in self._workers.items() for report in worker.poll()]

    def now(self) -> float:
        return time.monotonic() - self._launched

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
