"""Asynchronous successive halving (Li et al., 2020): a rung's best third train on, to thrice the length."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hpcnas.architecture import Architecture, parse
from hpcnas.runs.events import Trial
from hpcnas.runs.ranking import merit


class SuccessiveHalving:
    """Keeps the trials that wait on each rung for promotion to the next."""

    def __init__(self, rungs: int, factor: int, most_waiting: int) -> None:
        """Only a rung's best `most_waiting` can still be promoted, which bounds the weights on disk."""
        self._factor, self._most_waiting = factor, most_waiting
        self._merits: list[list[tuple]] = [[] for _ in range(rungs - 1)]
        self._waiting: list[list[Trial]] = [[] for _ in range(rungs - 1)]

    def add(self, trial: Trial, promoted: bool = False) -> list[Trial]:
        """Takes a result, and returns the trials that can no longer be promoted, which may include it."""
        if trial.status != "ok" or trial.rung >= len(self._waiting):
            return [trial]
        waiting = self._waiting[trial.rung]
        self._rank(trial, promoted, waiting)
        dropped, waiting[self._most_waiting :] = waiting[self._most_waiting :], []
        return dropped

    def leaders(self) -> Iterator[tuple[Trial, bool]]:
        """Yields the best that waits on each rung, from the top down, and whether it has earned promotion."""
        for merits, waiting in reversed([*zip(self._merits, self._waiting, strict=True)]):
            if waiting:
                yield waiting[0], bisect_left(merits, merit(waiting[0])) < len(merits) // self._factor

    def waiting(self, architecture: str) -> Trial | None:
        """Returns the trial in which this network waits for promotion, if it does."""
        return next(
            (trial for rung in self._waiting for trial in rung if trial.architecture == architecture), None
        )

    def promote(self, leader: Trial) -> None:
        self._waiting[leader.rung].remove(leader)

    def _rank(self, trial: Trial, promoted: bool, waiting: list[Trial]) -> None:
        """Counts a result on its rung and, unless it is promoted already, gives it its place in the queue."""
        insort(self._merits[trial.rung], merit(trial))
        if not promoted:
            insort(waiting, trial, key=merit)


class FrontHalving(SuccessiveHalving):
    """Promotes along the Pareto front: a trial is only beaten by those that are fitter and no larger."""

    def __init__(
        self, rungs: int, factor: int, most_waiting: int, size: Callable[[Architecture], float]
    ) -> None:
        super().__init__(rungs, factor, most_waiting)
        self._size = size
        self._rungs = [_Front(most_waiting) for _ in range(rungs - 1)]

    def _rank(self, trial: Trial, promoted: bool, waiting: list[Trial]) -> None:
        front = self._rungs[trial.rung]
        front.add(trial, math.log(self._size(parse(trial.architecture)) or 1))
        if promoted:
            front.promote(trial)
        else:
            waiting.append(trial)
        waiting.sort(key=front.urgency)

    def leaders(self) -> Iterator[tuple[Trial, bool]]:
        for front, waiting in reversed([*zip(self._rungs, self._waiting, strict=True)]):
            if waiting:
                places = front.results // self._factor
                yield waiting[0], front.promoted < places and front.beaten_by(waiting[0]) < places

    def promote(self, leader: Trial) -> None:
        super().promote(leader)
        self._rungs[leader.rung].promote(leader)
        self._waiting[leader.rung].sort(key=self._rungs[leader.rung].urgency)


@dataclass
class _Point:
    log_size: float
    score: float
    beaten_by: int = 0
    promoted: bool = False

    def beats(self, other: _Point) -> bool:
        return self.score >= other.score and self.log_size <= other.log_size


class _Front:
    """The trials of one rung that few others beat. Forgetting the rest bounds the time for each result."""

    def __init__(self, depth: int) -> None:
        self.results = self.promoted = 0
        self._depth = depth
        self._points: dict[int, _Point] = {}

    def add(self, trial: Trial, log_size: float) -> None:
        self.results += 1
        self._points[trial.trial] = new = _Point(log_size, trial.score)
        for number, point in list(self._points.items())[:-1]:
            if point.beats(new):
                new.beaten_by += 1
            elif new.beats(point):
                point.beaten_by += 1
            if point.beaten_by >= self._depth:
                del self._points[number]

    def promote(self, trial: Trial) -> None:
        self.promoted += 1
        if point := self._points.get(trial.trial):
            point.promoted = True

    def beaten_by(self, trial: Trial) -> float:
        return point.beaten_by if (point := self._points.get(trial.trial)) else math.inf

    def urgency(self, trial: Trial) -> tuple[float, float, float]:
        """Returns a key that is lowest on the front, and there furthest in size from the promoted trials."""
        if not (own := self._points.get(trial.trial)):
            return math.inf, 0, -trial.score
        gaps = (abs(own.log_size - point.log_size) for point in self._points.values() if point.promoted)
        return own.beaten_by, -min(gaps, default=0), -trial.score
