"""What the coordinator works through: a phase hands out trials, and hears of their results."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from hpcnas.cluster.protocol import Key
from hpcnas.runs.history import Record
from hpcnas.training.job import Job


@dataclass(frozen=True)
class Trial:
    key: Key
    job: Job
    give_up_at: float | None = None  # on the run's clock, as is the next
    hurry_by: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)  # journalled with it


class Phase(ABC):
    """It ends when it has no trial for a free worker, and none is running that it still waits for."""

    devices_each = 0  # that a trial has to itself; with 0 it has one slot of a device
    wait_until = math.inf  # on the run's clock

    @abstractmethod
    def ask(self, count: int, now: float) -> list[Trial]: ...

    @abstractmethod
    def tell(self, records: list[Record]) -> None: ...

    def under_way(self) -> None:  # noqa: B027
        """Called once the workers have their first trials, when rank 0 has time to spare."""


class Listed(Phase):
    """Trials that are known in advance. Those with a result in `earlier` are left out.

    Once one has succeeded, none is awaited after `latest`.
    """

    def __init__(
        self,
        trials: list[Trial],
        earlier: dict[int, Record],
        latest: float | None = None,
        devices_each: int = 1,
    ) -> None:
        self.devices_each = devices_each
        self._latest, self._any_success = latest or math.inf, False
        self._left = [each for each in trials if each.key.number not in earlier]
        self._note([earlier[each.key.number] for each in trials if each.key.number in earlier])

    def ask(self, count: int, now: float) -> list[Trial]:
        given, self._left = self._left[:count], self._left[count:]
        return given

    def tell(self, records: list[Record]) -> None:
        self._note(records)

    def _note(self, records: list[Record]) -> None:
        if any(each["status"] == "ok" for each in records):
            self._any_success, self.wait_until = True, self._latest
