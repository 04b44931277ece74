"""Rank 0's one loop: fill idle workers, take whatever comes back first, journal it, pass it on."""

import gc
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from hpcnas.architecture import Task, parse
from hpcnas.cluster import signals, slurm
from hpcnas.cluster.protocol import (
    Alive,
    Finished,
    Key,
    Lend,
    Order,
    Pool,
    Ready,
    Report,
    Retired,
    Setup,
    Signalled,
)
from hpcnas.engine import placement
from hpcnas.engine.phase import Assignment, Phase
from hpcnas.engine.progress import Display
from hpcnas.errors import Stopped, UserError
from hpcnas.planning.inputs import Allocation
from hpcnas.runs.events import Clock, Dispatch, Result, Trial, WorkerRetired
from hpcnas.runs.run import LiveRun
from hpcnas.training.job import FullJob

SILENCE_S = 120.0  # twelve missed heartbeats
_TICK_S = 0.25
_STRAGGLER_S = 30.0
_FILL = 16  # trials proposed at a time, so that the first need not wait for the thousandth
_RETRIES = 2
_OBJECTS_A_COLLECTION = 100_000
_MAY_PASS = ("crashed", "error", "hung")  # failures that need not be the network's fault
_CLOCK_EVERY_S = 30.0  # a kill hides at most this much spent time from the next job
_CHECKPOINTED_S = 60.0  # a full training that has run this long has saved some of its work


class _Running(NamedTuple):
    rank: int
    assignment: Assignment
    lenders: list[int]  # the ranks whose devices it borrows


@contextmanager
def _rare_garbage_collections() -> Iterator[None]:
    """A search keeps most of its objects, and looking for cycles in them took a quarter of rank 0's time."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class Coordinator:
    def __init__(self, pool: Pool, run: LiveRun, task: Task, display: Display, stop_at: float | None) -> None:
        """`stop_at` is when, on the pool's clock, this job has to end even if the run is unfinished."""
        self.run, self.task, self.display = run, task, display
        self.workers: dict[int, Ready] = {}
        self.chores: list[Callable[[], object]] = []  # they wait until training is under way
        self._pool, self._stop_at = pool, stop_at
        self._earlier_s = run.history.elapsed_s
        self._last_heard: dict[int, float] = {}  # of every rank that is not retired
        self._idle: deque[int] = deque()  # a rank for each free slot
        self._free_groups: dict[int, list[int]] | None = None  # lenders by leader; None if out of date
        self._running: dict[Key, _Running] = {}
        self._orphans: deque[Assignment] = deque()  # to be run again
        self._abandoned: set[Key] = set()  # still running, although their phase is over
        self._failures: Counter[Key] = Counter()
        self._lending = True
        self._has_progressed = False
        self._storage_error = ""
        self._reasons: dict[int, str] = {}  # for retirements that the user has not been told of
        self._next_check = self._phase_began = 0.0

    def now(self) -> float:
        """Reads the run's clock, which counts over all its jobs."""
        return self._earlier_s + self._pool.now()

    @property
    def devices(self) -> int:
        return len({worker.device for worker in self.workers.values()})

    @property
    def allocation(self) -> Allocation:
        """The devices as the planner sees them, and the time that has been spent."""
        workers = self.workers.values()
        return Allocation(
            tuple(map(len, placement.pools(workers))),
            spent_s=self.now(),
            slots=sum(worker.slots for worker in workers) / self.devices,
            on_gpus=any(worker.gpu for worker in workers),
        )

    def start(self, setup: Setup) -> None:
        """Starts the workers and waits for them. Those much later than the first join in when they can."""
        ranks = self._pool.start(setup)
        self._last_heard = dict.fromkeys(ranks, self.now() + setup.hang_s)
        while not self.workers:
            self._listen()
        until = self.now() + _STRAGGLER_S
        while len(self.workers) < len(self._last_heard) and self.now() < until:
            self._listen()
        self._say_retirements()

    @_rare_garbage_collections()
    def carry_out(self, phase: Phase) -> None:
        """Runs a phase to its end."""
        self._phase_began, self._free_groups = self.now(), None
        self._idle = deque(placement.spread(self._idle, self.workers))
        exhausted = self._fill(phase)
        phase.under_way()
        while self.chores and any(key.purpose != "probe" for key in self._running):
            self.chores.pop()()
        while not exhausted or len(self._running) > len(self._abandoned):
            if self.now() > phase.wait_until:
                self._abandoned = set(self._running)
                self._orphans.clear()
                return
            if trials := self._listen():
                phase.tell(trials)
            exhausted = self._fill(phase)

    def _fill(self, phase: Phase) -> bool:
        """Gives every free worker a job, and says whether the phase ran out of them."""
        while places := list(islice(self._free_places(phase.devices_each), _FILL)):
            jobs = [self._orphans.popleft() for _ in range(min(len(places), len(self._orphans)))]
            jobs += phase.ask(len(places) - len(jobs), self.now()) if len(places) > len(jobs) else []
            placed = [
                _Running(rank, job, lenders) for (rank, lenders), job in zip(places, jobs, strict=False)
            ]
            self.run.record(*map(self._dispatch_event, placed))
            for running in placed:
                self._send(running)
            if len(jobs) < len(places):
                return True
        return False

    def _send(self, running: _Running) -> None:
        rank, assignment, lenders = self._running[running.assignment.key] = running
        self._idle.remove(rank)
        if self._free_groups:
            del self._free_groups[rank]
        job, lent = assignment.job.later(self.now()), [self.workers[lender] for lender in lenders]
        if self.workers[rank].gpu:
            job = replace(job, lent_gpus=tuple(lender.gpu for lender in lent))
            for lender in lenders:
                self._pool.send(lender, Lend())
        else:
            job = replace(job, lent=tuple(lender.cores for lender in lent))
        self._pool.send(rank, Order(assignment.key, job))

    def _free_places(self, devices_each: int) -> Iterator[tuple[int, list[int]]]:
        """Yields the ranks with a free slot, each with the idle ranks that lend it their devices."""
        if not devices_each:
            return ((rank, []) for rank in self._idle)
        if self._free_groups is None:
            self._free_groups = self._group_idle_workers(devices_each)
        return iter(self._free_groups.items())

    def _group_idle_workers(self, devices_each: int) -> dict[int, list[int]]:
        ranks = (own for rank, _, lenders in self._running.values() for own in (rank, *lenders))
        busy = {self.workers[rank].device for rank in ranks if rank in self.workers}
        free = {self.workers[rank]: rank for rank in self._idle if self.workers[rank].device not in busy}
        groups = placement.groups(free, devices_each if self._lending else 1)
        return {free[leader]: [free[lender] for lender in lenders] for leader, *lenders in groups}

    def _dispatch_event(self, running: _Running) -> Dispatch:
        rank, assignment, lenders = running
        job, now = assignment.job, self.now()
        interrupted = self.run.history.running(job.purpose).get(assignment.number)
        cost = parse(job.architecture).cost(self.task)
        return Dispatch(
            at_s=now,
            purpose=job.purpose,
            trial=assignment.number,
            attempt=interrupted.attempt + 1 if interrupted else 1,
            architecture=job.architecture,
            seed=job.seed,
            folds=job.recipe.folds,
            params=cost.params,
            flops=cost.flops,
            rank=rank,
            device=self.workers[rank].device,
            lenders=tuple(lenders),
            started_s=now,
            pretrained=job.pretrained,
            rung=assignment.rung,
            continues=assignment.continues,
            parent=assignment.parent,
            is_starting=assignment.is_starting,
            role=assignment.role,
            search_trial=assignment.search_trial,
            steps_before=job.steps_before if isinstance(job, FullJob) else 0,
            turn_s=job.max_train_s if isinstance(job, FullJob) else None,
        )

    def _listen(self) -> list[Trial]:
        """Waits a moment for reports, and returns the awaited trials that they finish."""
        reports = self._pool.receive(_TICK_S)
        results = [event for rank, report in reports if (event := self._heard(rank, report))]
        self.run.record(*results)
        if any(result.purpose != "probe" for result in results):
            self._note_progress()
        trials = [self.run.history.finished(result.purpose)[result.trial] for result in results]
        self.display.update(self.now(), trials)
        awaited = [trial for trial in trials if (trial.purpose, trial.trial) not in self._abandoned]
        self._abandoned &= self._running.keys()
        if self._storage_error:
            raise OSError(self._storage_error)
        signals.check()
        if any(isinstance(report, Signalled) for _, report in reports):
            raise Stopped("stopped by a signal to a worker")
        if self._stop_at is not None and self._pool.now() > self._stop_at:
            raise Stopped("stopped because the job's time is nearly up")
        if self.now() > self._next_check:
            self.run.lock.check()
            self._check_workers()
        return awaited

    def _heard(self, rank: int, report: Report) -> Result | None:
        if rank not in self._last_heard:  # retired: its trials are someone else's now
            return None
        self._last_heard[rank] = now = self.now()
        if not isinstance(report, Alive):
            self._free_groups = None
        match report:
            case Ready(slots=slots):
                self.workers[rank] = report
                self._idle.extend([rank] * slots)
            case Alive(progress):
                self.display.progress.update(progress)
            case Retired(reason):
                self._retire(rank, reason)
            case Finished():
                return self._finished(rank, report, now)
        return None

    def _finished(self, rank: int, report: Finished, now: float) -> Result | None:
        """Returns the result's event, unless what went wrong says nothing about the network."""
        (purpose, number), outcome = report.key, report.outcome
        _, assignment, lenders = self._running.pop(report.key)
        self._idle.append(rank)
        if outcome.status == "storage_failed":
            self._storage_error = outcome.message
            return None
        # The run can spare a candidate, but not its probe, a finalist or a test.
        if purpose != "search" and outcome.status in _MAY_PASS and self._failures[report.key] < _RETRIES:
            self._failures[report.key] += 1
            if lenders and self._failures[report.key] == _RETRIES:
                self._lending = False  # the helpers' memory may be what is too much
            self._try_again(assignment)
            return None
        # Between phases a worker waits for the other workers, not for rank 0.
        in_phase_s = self.run.history.running(purpose)[number].started_s - self._phase_began
        waited_s = max(min(report.waited_s, in_phase_s), 0.0)
        return Result(
            **vars(outcome), at_s=now, purpose=purpose, trial=number, finished_s=now, waited_s=waited_s
        )

    def _try_again(self, assignment: Assignment) -> None:
        if assignment.key not in self._abandoned:
            self._orphans.append(assignment)

    def _check_workers(self) -> None:
        """Retires workers that have gone silent, and journals the time now and then."""
        now = self.now()
        if now - self._next_check > SILENCE_S / 2:  # the whole job was suspended, so silence proves nothing
            self._last_heard = {rank: max(heard, now) for rank, heard in self._last_heard.items()}
        self._next_check = now + 1
        for rank in [rank for rank, heard in self._last_heard.items() if now - heard > SILENCE_S]:
            self._pool.send(rank, Lend())  # should it wake, its trainer must not write over another's files
            self._retire(rank, "it has gone silent")
        if now - self.run.history.elapsed_s > _CLOCK_EVERY_S:
            self.run.record(Clock(at_s=now))
            finals = self.run.history.running("final")
            running_s = (now - finals[number].started_s for kind, number in self._running if kind == "final")
            if max(running_s, default=0) > _CHECKPOINTED_S:
                self._note_progress()

    def _note_progress(self) -> None:
        """From now on the job is requeued if it ends early. Without progress, that could go on for ever."""
        if not self._has_progressed:
            self._has_progressed = True
            slurm.leave_status(Stopped.exit_status)

    def _retire(self, rank: int, reason: str) -> None:
        self.run.record(WorkerRetired(at_s=self.now(), rank=rank, reason=reason))
        del self._last_heard[rank]
        self.workers.pop(rank, None)
        self._free_groups = None
        self._idle = deque(other for other in self._idle if other != rank)
        for key in [key for key, running in self._running.items() if running.rank == rank]:
            self._try_again(self._running.pop(key).assignment)
            self._abandoned.discard(key)
        self._reasons[rank] = reason
        if not self._last_heard:
            raise UserError(f"no worker is left. Worker {rank}: {reason}")
        if self.workers:  # if none has started, all may fail alike, and one message will do
            self._say_retirements()

    def _say_retirements(self) -> None:
        while self._reasons:
            self.display.say("Worker {} is retired: {}".format(*self._reasons.popitem()))
