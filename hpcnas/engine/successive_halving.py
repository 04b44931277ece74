"""Asynchronous successive halving (Li et al., 2020): a rung's best third train on, to thrice the length."""

from bisect import bisect_left, insort
from collections.abc import Iterator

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
        insort(self._merits[trial.rung], merit(trial))
        waiting = self._waiting[trial.rung]
        if not promoted:
            insort(waiting, trial, key=merit)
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
