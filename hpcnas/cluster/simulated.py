"""Simulates a cluster for tests and benchmarks. On its virtual clock, hours of search take seconds."""

import heapq
import itertools
from collections.abc import Callable

from hpcnas.cluster.protocol import HEARTBEAT_S, Alive, Finished, Lend, Order, Ready, Report, Setup
from hpcnas.training.job import Job, Outcome


class SimulatedPool:
    description = "simulated"

    def __init__(
        self,
        workers: int,
        pretend: Callable[[Job], Outcome],
        real_clock: Callable[[], float] = lambda: 0.0,
        slots: int = 1,
        workers_a_node: int = 1,
        on_gpus: bool = False,
    ) -> None:
        """A job takes as long as its outcome says. Rank 0's own work takes as long as `real_clock` says."""
        self._workers_a_node, self._on_gpus = workers_a_node, on_gpus
        self._ranks, self._pretend, self._real = list(range(1, workers + 1)), pretend, real_clock
        self._clock, self._last_real = 0.0, self._real()
        self._due: list[tuple[float, int, int, Report]] = []
        self._freed: dict[int, float] = {}
        self._order, self._slots = itertools.count(), slots

    def start(self, setup: Setup) -> list[int]:
        for rank in self._ranks:
            node, place = divmod(rank - 1, self._workers_a_node)
            gpu = str(place) if self._on_gpus else ""
            ready = Ready(
                f"simulated:{rank}",
                "simulated",
                self._slots,
                cores=(place,),
                lends_within=f"node{node}",
                gpu=gpu,
            )
            self._schedule(self.now(), rank, ready)
            self._schedule(self.now() + HEARTBEAT_S * rank / len(self._ranks), rank, Alive())
        return self._ranks

    def send(self, rank: int, order: Order | Lend) -> None:
        if isinstance(order, Lend):
            return
        now = self.now()
        outcome = self._pretend(order.job)
        self._last_real = self._real()
        ends = now + outcome.compile_s + outcome.train_s + outcome.validate_s
        self._schedule(ends, rank, Finished(order.key, outcome, now - self._freed.get(rank, now)))
        self._freed[rank] = ends

    def receive(self, timeout_s: float) -> list[tuple[int, Report]]:
        self._clock = max(self.now(), self._due[0][0])
        arrived = []
        while self._due[0][0] <= self._clock:
            when, _, rank, report = heapq.heappop(self._due)
            arrived.append((rank, report))
            if isinstance(report, Alive):
                self._schedule(when + HEARTBEAT_S, rank, report)
        return arrived

    def now(self) -> float:
        real = self._real()
        self._clock += real - self._last_real
        self._last_real = real
        return self._clock

    def close(self) -> None:
        self._due.clear()

    def _schedule(self, when: float, rank: int, report: Report) -> None:
        heapq.heappush(self._due, (when, next(self._order), rank, report))
