"""Gives the candidates of a search against the clock equal seconds, rather than equal steps."""

from collections.abc import Iterable

from hpcnas.cluster.protocol import Ready
from hpcnas.runs.events import Trial


class Pace:
    """Knows how long a step of the first starting network takes.

    A slower candidate gets fewer steps. A quicker one gets no more, or the smallest would always lead.
    """

    def __init__(self, networks: list[str], slack: float) -> None:
        """`networks` holds the one that sets the pace, if any does."""
        self._networks, self._slack, self._step_s = networks, slack, 0.0

    def note(self, trial: Trial) -> None:
        if trial.status == "ok" and trial.architecture in self._networks:
            self._step_s = trial.usual_step_s

    def step_s(self) -> float | None:
        """Returns the seconds that a step may take, once they are known."""
        return self._slack * self._step_s or None


def are_alike(workers: Iterable[Ready]) -> bool:
    """Tells whether step times compare. They do not on unlike devices, or where trainings share a GPU."""
    kinds = {(worker.model, worker.slots) for worker in workers}
    return len(kinds) == 1 and kinds.pop()[1] == 1
