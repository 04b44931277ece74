"""Runs workers as MPI ranks. Importing this module starts MPI.

Every message is an `isend`, met by `improbe` and a short sleep: a blocking receive would spin on a core,
and `irecv` cuts long messages off.
"""

import os
import sys
import time
from multiprocessing.connection import wait
from typing import Any, NoReturn

from mpi4py import MPI

from hpcnas.cluster import signals
from hpcnas.cluster.devices import Allowed, identified_gpus, own_cores, place_among
from hpcnas.cluster.protocol import Lend, Order, Report, Setup, Signalled
from hpcnas.cluster.worker import Worker

WORLD = MPI.COMM_WORLD
LIBRARY = f"{MPI.get_vendor()[0]} {'.'.join(map(str, MPI.get_vendor()[1]))}"

_GOODBYE = None  # rank 0's last message to a worker, and the worker's answer
_GOODBYE_WAIT_S = 20.0
_NAP_S = 0.004
_BUSY_NAP_S = 0.1


class _Post:
    """Sends and collects messages. Creating one is a collective call, which all ranks make once a run."""

    def __init__(self) -> None:
        self._ranks = WORLD.Dup()  # a communicator of its own, so that a user's script keeps its messages
        self._unfinished: list[MPI.Request] = []  # a request that is dropped early corrupts its message

    def send(self, rank: int, message: object) -> None:
        self._unfinished.append(self._ranks.isend(message, rank))

    def collect(self) -> list[tuple[int, Any]]:
        self._unfinished = [request for request in self._unfinished if not request.Test()]
        arrived, status = [], MPI.Status()
        # One probe may miss a message that has just arrived, so it takes two to find the queue empty.
        while message := self._ranks.improbe(status=status) or self._ranks.improbe(status=status):
            arrived.append((status.source, message.recv()))
        return arrived

    def close(self) -> None:
        """Waits until all that was sent has left, and frees the communicator."""
        MPI.Request.Waitall(self._unfinished)
        self._ranks.Free()


def abort(status: int) -> NoReturn:
    """Ends all ranks at once."""
    sys.stdout.flush()
    WORLD.Abort(status)
    os._exit(status)  # under srun, MPICH only asks for the step to be killed, and returns


def _workers_of_node() -> MPI.Intracomm:
    """Returns a communicator of this node's workers, or on rank 0 one of its own. Every rank must call it."""
    node = WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    workers = node.Split(min(WORLD.rank, 1))
    node.Free()
    assert isinstance(workers, MPI.Intracomm)
    return workers


class MpiPool:
    description = f"ranks of {LIBRARY}"

    def __init__(self, launched: float) -> None:
        self._launched, self._post = launched, _Post()
        self._ranks = list(range(1, WORLD.size))
        self.lost_a_rank = False
        _workers_of_node().Free()

    def start(self, setup: Setup) -> list[int]:
        for rank in self._ranks:
            self._post.send(rank, setup)
        return self._ranks

    def send(self, rank: int, order: Order | Lend) -> None:
        self._post.send(rank, order)

    def receive(self, timeout_s: float) -> list[tuple[int, Report]]:
        until = time.monotonic() + timeout_s
        while not (arrived := self._post.collect()) and time.monotonic() < until:
            time.sleep(_NAP_S)
        return arrived

    def now(self) -> float:
        return time.monotonic() - self._launched

    def close(self) -> None:
        if not self._ranks:
            return
        awaited, self._ranks = set(self._ranks), []
        for rank in awaited:
            self._post.send(rank, _GOODBYE)
        until = time.monotonic() + _GOODBYE_WAIT_S
        while awaited and time.monotonic() < until:
            awaited -= {rank for rank, message in self.receive(_BUSY_NAP_S) if message is _GOODBYE}
        self.lost_a_rank |= bool(awaited)
        if not self.lost_a_rank:
            self._post.close()


def serve() -> None:
    """Passes messages between rank 0 and this rank's Worker, until rank 0 ends the run."""
    post, neighbours = _Post(), _workers_of_node()
    worker: Worker | None = None
    passed_signal_on = False
    while True:
        for _, message in post.collect():
            if message is _GOODBYE:
                if worker:
                    worker.close()
                post.send(0, _GOODBYE)
                post.close()
                neighbours.Free()
                return
            if isinstance(message, Setup):
                allowed = neighbours.allgather(Allowed(own_cores(), identified_gpus(message.device)))
                worker = Worker(message, place_among(neighbours.rank, allowed))
            elif worker:
                worker.submit(message)
        if signals.received() and not passed_signal_on:
            post.send(0, Signalled())
            passed_signal_on = True
        if worker is None or worker.retired:
            time.sleep(_BUSY_NAP_S / 4)
            continue
        wait([worker.connection], _NAP_S if worker.has_room else _BUSY_NAP_S)
        for report in worker.poll():
            post.send(0, report)
