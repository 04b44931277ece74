"""Supervises one trainer process: sends it jobs, restarts it, and decides which job caused a crash."""

import os
import signal
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from subprocess import TimeoutExpired
from tempfile import TemporaryDirectory

from hpcnas.cluster.devices import Placement
from hpcnas.cluster.protocol import (
    HEARTBEAT_S,
    Alive,
    Checked,
    Finished,
    Key,
    Lend,
    Order,
    Ready,
    Report,
    Retired,
    Setup,
)
from hpcnas.cluster.signals import STOP_SIGNALS
from hpcnas.processes import spawn
from hpcnas.training.job import CandidateJob, FullJob, Job, Outcome, Status

# With these, a child that loads MPI would take itself for a rank and wedge the job.
_LAUNCHER_VARIABLES = ("PMI_", "PMIX_", "OMPI_", "PRTE_", "HYDI_", "HYDRA_", "MPI_LOCAL", "PALS_")
_OVERRUN_S = 5.0  # how long past its deadline a job may take to give up by itself
_DYING_S = 60.0
_MOST_FAULTS = 6
_MOST_BATCH_HALVINGS = 6
JOBS_A_TRAINER = 250  # then it is replaced, since JAX keeps a little memory for each program it has seen
_LEAST_START_S = 120.0  # importing JAX from a busy shared file system is slow
_GROUP_HANG_S = 180.0  # GPUs that cannot reach each other wait for ever, and one alone would still do


@dataclass
class _Held:
    order: Order
    waited_s: float
    received: float = field(default_factory=time.monotonic)
    last_progress: float = 0.0
    progress: float = 0.0
    batch_halvings: int = 0
    alone: bool = False  # it was running beside others when something went wrong


class Worker:
    """Passes orders to a trainer process without blocking. Wait on `connection`, then call `poll`."""

    def __init__(self, setup: Setup, placement: Placement) -> None:
        self._setup, self._placement = setup, placement
        self._slots = setup.slots or placement.slots
        self._at_once = self._slots  # lowered once concurrent jobs have run out of memory
        self._waiting: deque[_Held] = deque()
        self._running: dict[Key, _Held] = {}
        self._verdicts: list[Finished] = []  # held back until a new trainer shows that the device works
        self._freed: deque[float] = deque(maxlen=self._slots)  # when each empty slot became free
        self._announced = self.retired = False
        self._last_report = self._last_watch = time.monotonic()
        self._faults = 0  # in a row
        self._kills = 0
        self._may_borrow = True  # until something goes wrong on other workers' GPUs
        self._scratch = ExitStack()
        self._launch()

    @property
    def has_room(self) -> bool:
        return self._announced and len(self._waiting) + len(self._running) < self._slots

    def submit(self, order: Order | Lend) -> None:
        if self.retired:
            return
        if isinstance(order, Lend):
            self.close()
            self._launch(set_up=False)
            return
        if self._is_lending:
            self._set_up()
        self._waiting.append(_Held(order, time.monotonic() - self._freed.popleft() if self._freed else 0.0))
        self._feed()

    def poll(self) -> list[Report]:
        reports: list[Report] = []
        try:
            while not self.retired and self.connection.poll():
                reports += self._heard(self.connection.recv())
        except EOFError, OSError:
            code = self._process.wait()
            self._kills += code == -signal.SIGKILL
            # That is how the kernel ends a process when memory runs out. Once, it may have been anything.
            is_memory = code == -signal.SIGKILL and self._kills > 1
            reports += self._lost("out_of_memory" if is_memory else "crashed", f"the trainer {_ending(code)}")
        if not self.retired:
            reports += self._watch()
            self._feed()
        now = time.monotonic()
        self._freed.extend(now for report in reports if isinstance(report, Finished))
        watched = any(isinstance(held.order.job, FullJob) for held in self._running.values())
        if not self.retired and now - self._last_report > (HEARTBEAT_S / 10 if watched else HEARTBEAT_S):
            reports.append(Alive({key: held.progress for key, held in self._running.items()}))
        if reports:
            self._last_report = now
        return reports

    def close(self) -> None:
        self._process.kill()
        with suppress(TimeoutExpired):  # a faulty driver can hold a process for ever
            self._process.wait(_DYING_S)
        self.connection.close()
        self._scratch.close()

    def _launch(self, set_up: bool = True) -> None:
        """Starts a trainer on the GPUs that the next job wants. It takes none until it is set up."""
        self._borrowed = self._gpus_to_borrow()
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHER_VARIABLES)
        }
        environment = inherited | self._placement.environment(self._borrowed)
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        if self._placement.gpu:  # it keeps compiled kernels in a file, and is killed before it can tidy up
            environment["TMPDIR"] = self._scratch.enter_context(TemporaryDirectory(prefix="hpcnas-"))
        # The child inherits this mask, so it never gets the stop signals that launchers forward.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process, self.connection = spawn("hpcnas.cluster.child", self._placement.cores, environment)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._ready, self._served, self._is_lending = False, 0, True
        if set_up:
            self._set_up()

    def _set_up(self) -> None:
        self._launched, self._is_lending = time.monotonic(), False
        self._tell((self._setup, self._placement, self._slots))

    def _gpus_to_borrow(self) -> tuple[str, ...]:
        return self._waiting[0].order.job.lent_gpus if self._waiting and self._may_borrow else ()

    def _tell(self, message: object) -> None:
        with suppress(ConnectionError):  # the next poll finds the trainer dead
            self.connection.send(message)

    def _feed(self) -> None:
        is_spent = self._served >= JOBS_A_TRAINER or self._borrowed != self._gpus_to_borrow()
        if is_spent and not self._running and not self.retired:
            self.close()
            self._launch()
        while self._ready and self._waiting and self._served < JOBS_A_TRAINER:
            is_alone = any(held.alone for held in (self._waiting[0], *self._running.values()))
            if len(self._running) >= (1 if is_alone else self._at_once):
                return
            held = self._waiting.popleft()
            self._served += 1
            held.last_progress = time.monotonic()
            self._running[held.order.key] = held
            job = held.order.job.later(held.last_progress - held.received)
            job = replace(job, memory_share=self._memory_share(job), batch_halvings=held.batch_halvings)
            self._tell(Order(held.order.key, job))

    def _memory_share(self, job: Job) -> float:
        """Returns the job's share of the memory that its trainer sees: its part of a GPU's, or a node's."""
        of_worker = 1 if self._placement.gpu else (1 + len(job.lent)) / self._placement.sharers
        return of_worker / (self._at_once if isinstance(job, CandidateJob) else 1)

    def _heard(self, report: Report) -> list[Report]:
        match report:
            case Checked():
                return [report]
            case Ready():
                reports: list[Report] = [*self._verdicts] if self._announced else [report]
                self._ready, self._announced, self._verdicts = True, True, []
                return reports
            case Alive(progress):
                for key, share in progress.items():
                    self._running[key].progress, self._running[key].last_progress = share, time.monotonic()
            case Finished(key, outcome):
                if outcome.status in ("error", "out_of_memory"):  # a GPU may be unusable after either
                    return self._lost(outcome.status, outcome.message)
                self._faults = 0
                return [Finished(key, outcome, self._running.pop(key).waited_s)]
            case Retired(reason):
                return self._lost("error", reason) if self._borrowed else self._retire(reason)
        return []

    def _watch(self) -> list[Report]:
        now, hang_s = time.monotonic(), self._setup.hang_s
        hang_s = min(hang_s, _GROUP_HANG_S) if self._borrowed else hang_s
        if now - self._last_watch > HEARTBEAT_S:  # this process was suspended, and probably its trainer too
            for held in self._running.values():
                held.last_progress = now
        self._last_watch = now
        if not (self._ready or self._is_lending) and now - self._launched > max(hang_s, _LEAST_START_S):
            return self._lost("hung", "the trainer hung")
        for held in self._running.values():
            deadline_s = held.order.job.deadline_s if isinstance(held.order.job, CandidateJob) else None
            if deadline_s is not None and now - held.received > deadline_s + _OVERRUN_S:
                return self._lost("out_of_time", "it ran past the end of the search")
            if now - held.last_progress > hang_s:
                return self._lost("hung", f"it made no progress for {hang_s:g} s")
        return []

    def _lost(self, status: Status, message: str) -> list[Report]:
        """Restarts the trainer after a fault. A job is blamed only if it ran alone, or ran out of time."""
        if self._borrowed:
            self._stop_borrowing(message)
            return []
        if not self._ready:
            return self._retire(f"{message} while starting")
        self._faults += status not in ("out_of_time", "out_of_memory")
        if self._faults == _MOST_FAULTS:
            return self._retire(f"{_MOST_FAULTS} trainings in a row failed; the last: {message}")
        self.close()
        suspects, self._running = list(self._running.values()), {}
        if (
            status == "out_of_memory"
            and len(suspects) == 1
            and suspects[0].batch_halvings < _MOST_BATCH_HALVINGS
        ):
            self._waiting.appendleft(replace(suspects[0], batch_halvings=suspects[0].batch_halvings + 1))
        elif len(suspects) == 1 or status == "out_of_time":
            outcome = Outcome(status, message=message)
            self._verdicts += [Finished(held.order.key, outcome, held.waited_s) for held in suspects]
        else:
            self._waiting.extendleft(replace(held, alone=True) for held in suspects)
            if status == "out_of_memory":  # or the next ones would do the same, and restart the trainer again
                self._at_once = max(len(suspects) // 2, 1)
        self._launch()
        return []

    def _stop_borrowing(self, message: str) -> None:
        """Goes on with its own GPU alone, without blaming the job. A full training has its checkpoint."""
        name = self._placement.name
        print(f"hpcnas: {name} goes on alone, since several GPUs failed together: {message}", file=sys.stderr)
        self.close()
        self._waiting.extendleft(self._running.values())
        self._running, self._may_borrow = {}, False
        self._launch()

    def _retire(self, reason: str) -> list[Report]:
        self.close()
        self.retired, self._ready = True, False
        return [Retired(f"{self._placement.name}: {reason}")]


def _ending(code: int) -> str:
    return (
        f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if code < 0
        else f"exited with status {code}"
    )
