"""Full trainings: how they share the devices and the time that is left."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from hpcnas.cluster.protocol import Key, Ready
from hpcnas.runs.history import History, Record
from hpcnas.search import crews
from hpcnas.search.coordinator import Coordinator
from hpcnas.search.phase import Listed, Trial
from hpcnas.training.job import Job

_ATTEMPTS = 3
_CLOSING_S = 8.0  # to save the model, write the tables and the report, and leave MPI
_CLOSING_S_A_TRIAL = 150e-6
_BETWEEN_S = 6.0  # to compile a training and validate it
_TEST_S = 3.0
_LATE_S = 2.0


class Layout(NamedTuple):
    """Of trainings on the devices."""

    crew_size: int
    lanes: int  # trainings at once
    needed: int  # trainings, however few the lanes are

    @classmethod
    def of(cls, workers: Iterable[Ready], needed: int, batch: int) -> "Layout":
        size = crews.crew_size(workers := list(workers), needed, batch)
        return cls(size, crews.full_crews(workers, size), needed)

    @property
    def turns(self) -> int:
        return max(math.ceil(self.needed / self.lanes), 1)

    def closing_s(self, trials: int = 0) -> float:
        """After the last training."""
        return _CLOSING_S + _CLOSING_S_A_TRIAL * trials + _TEST_S * (self.turns - 1)

    def overhead_s(self, trials: int = 0) -> float:
        """All of the round's time that is not training."""
        return self.closing_s(trials) + _BETWEEN_S * self.turns


class FullTrainings(Listed):
    """An entry has the training's number (`trial`), its architecture, seed and role.

    Against the clock, those marked `needed` get equal turns, and the others only devices that are spare.
    `reserves` is asked for further entries after every result.
    """

    def __init__(
        self,
        coordinator: Coordinator,
        entries: list[Record],
        job: Job,
        layout: Layout,
        ends_s: float | None,
        reserves: Callable[[], list[Record]] = lambda: [],
    ) -> None:
        self._run, self._job, self._reserves, self._hurry_by = coordinator.run, job, reserves, None
        history = coordinator.run.history
        left = [entry for entry in entries if entry["trial"] not in history.finished("final")]
        self.turn_s = math.inf
        if ends_s:
            layout = layout._replace(needed=sum("needed" in entry for entry in left))
            trials = len(history.finished("search"))
            self._hurry_by = ends_s - layout.closing_s(trials)
            training_s = ends_s - coordinator.now() - layout.overhead_s(trials)
            self.turn_s = _turn_s(training_s, layout.turns, history)
            self._job = replace(job, most_s=max(self.turn_s, 1)) if layout.turns > 1 else job
        coordinator.display.begin("Training fully", trials=len(entries), finished=len(entries) - len(left))
        latest = self._hurry_by and self._hurry_by + _LATE_S
        super().__init__([*map(self._trial, entries)], history.finished("final"), latest, layout.crew_size)

    def ask(self, count: int, now: float) -> list[Trial]:
        if self._any_success and self._hurry_by:
            self._left = [each for each in self._left if "needed" in each.notes and now < self._hurry_by]
        return super().ask(count, now)

    def tell(self, records: list[Record]) -> None:
        super().tell(records)
        self._left[:0] = map(self._trial, self._reserves())

    def _note(self, records: list[Record]) -> None:
        """A baseline is no stand-in for a finalist."""
        super()._note([each for each in records if each["role"] != "baseline"])

    def _trial(self, entry: Record) -> Trial:
        weights = str(self._run.weights_of(entry["trial"]))
        job = replace(self._job, architecture=entry["architecture"], seed=entry["seed"], weights=weights)
        notes = entry | ({"turn_s": job.most_s} if job.most_s else {})
        return Trial(Key("final", entry["trial"]), job, hurry_by=self._hurry_by, notes=notes)


def _turn_s(training_s: float, turns: int, history: History) -> float:
    """An interrupted training has had part of its turn, so turns keep their length as far as time allows."""
    earlier = [each["turn_s"] for each in history.running("final").values() if "turn_s" in each]
    return min(*earlier, training_s / (turns - 1)) if earlier and turns > 1 else training_s / turns


def train_finalists(
    coordinator: Coordinator,
    job: Job,
    ends_s: float | None,
    needed: int,
    choose: Callable[[int], list[Record]],
) -> None:
    """`choose` gives entries for a number of trainings at once. If all of them fail, the next best follow."""
    history, attempts = coordinator.run.history, 0
    # Against the clock, cores do more for one training than for a runner-up's.
    layout = Layout.of(
        coordinator.workers.values(), needed if ends_s else coordinator.devices, job.recipe.batch
    )

    def choose_unless_one_is_left() -> list[Record]:
        nonlocal attempts
        if attempts == _ATTEMPTS or not _all_failed(history):
            return []
        attempts += 1
        coordinator.record("finalists", entries=(entries := choose(layout.lanes)))
        return entries

    choose_unless_one_is_left()
    entries = [*history.finalists]
    coordinator.carry_out(FullTrainings(coordinator, entries, job, layout, ends_s, choose_unless_one_is_left))


def _all_failed(history: History) -> bool:
    numbers = [entry["trial"] for entry in history.finalists if entry["role"] == "finalist"]
    return all((final := history.finished("final").get(each)) and final["status"] != "ok" for each in numbers)
