"""What the coordinator works through: a phase hands out jobs, and hears of their results."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from hpcnas.cluster.protocol import Key
from hpcnas.runs.events import Role, Trial
from hpcnas.training.job import Job


@dataclass(frozen=True)
class Assignment:
    """A job with its trial's number, and with what the journal records of its origin."""

    number: int
    job: Job  # its deadline is on the run's clock
    rung: int = 0
    continues: int | None = None
    role: Role | None = None
    search_trial: int | None = None
    parent: int | None = None
    is_starting: bool = False

    @property
    def key(self) -> Key:
        return Key(self.job.purpose, self.number)


class Phase(ABC):
    """A stage of a run, which ends when it has no job left to hand out and none to wait for."""

    devices_each = 0  # that a job has to itself; with 0 it has one slot of a device
    wait_until = math.inf  # on the run's clock

    @abstractmethod
    def ask(self, count: int, now: float) -> list[Assignment]:
        """Returns up to `count` jobs."""

    @abstractmethod
    def tell(self, trials: list[Trial]) -> None:
        """Takes results, once they are journalled."""

    def under_way(self) -> None:  # noqa: B027
        """Is called once the workers have their first jobs, when rank 0 has time to spare."""


class FixedJobs(Phase):
    """A phase whose jobs are known in advance. Those with a result in `earlier` are left out.

    Once one has succeeded, none is awaited after `latest`.
    """

    def __init__(
        self,
        assignments: list[Assignment],
        earlier: Mapping[int, Trial],
        latest: float | None = None,
        devices_each: int = 1,
    ) -> None:
        self.devices_each = devices_each
        self._latest, self._any_success = latest or math.inf, False
        self._left = [job for job in assignments if job.number not in earlier]
        self._note([earlier[job.number] for job in assignments if job.number in earlier])

    def ask(self, count: int, now: float) -> list[Assignment]:
        given, self._left = self._left[:count], self._left[count:]
        return given

    def tell(self, trials: list[Trial]) -> None:
        self._note(trials)

    def _note(self, trials: list[Trial]) -> None:
        if any(trial.status == "ok" for trial in trials):
            self._any_success, self.wait_until = True, self._latest
