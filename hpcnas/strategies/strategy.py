"""The interface between the search and its strategies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from hpcnas.architecture import Architecture
from hpcnas.spaces import Space

_ATTEMPTS = 20


class Evaluation(NamedTuple):
    architecture: Architecture
    fitness: float | None  # None if its training failed
    # How often its training has been continued; -1 for another run's result. Only equal rungs compare.
    rung: int = 0


class Strategy(ABC):
    """A subclass writes `propose` and `learn`. Repeated and unfit proposals are filtered out here."""

    stops_early = False  # whether trainings start short, and the best go on: `learn` then sees higher rungs
    seeks_front = False  # set by --pareto: good networks of every size are wanted, not just the best

    def __init__(self, space: Space, random: Random) -> None:
        self.space, self.random = space, random
        self.seen: set[Architecture] = set()
        self.pending: set[Architecture] = set()

    @abstractmethod
    def propose(self) -> Architecture:
        """A network worth training. If it is not new or not admitted, this is called again."""

    @abstractmethod
    def learn(self, evaluations: Sequence[Evaluation]) -> None:
        """Takes results in the order of their arrival, including ones that it never proposed."""

    def warm_up(self) -> None:  # noqa: B027
        """Called while the first candidates train: the moment for slow imports and compiling."""

    def ask(self, count: int) -> list[Architecture]:
        """Up to `count` new networks. Fewer means none for now, or none left in the space."""
        found: list[Architecture] = []
        while len(found) < count and (architecture := self._new()):
            self.expect(architecture)
            found.append(architecture)
        return found

    def expect(self, architecture: Architecture) -> None:
        """Notes that this network is in training."""
        self.seen.add(architecture)
        self.pending.add(architecture)

    def tell(self, evaluations: Sequence[Evaluation]) -> None:
        for evaluation in evaluations:
            self.seen.add(evaluation.architecture)
            self.pending.discard(evaluation.architecture)
        self.learn(evaluations)

    def mutated_until_new(self, architecture: Architecture) -> Architecture:
        """It may give up, and return a repeat."""
        for _ in range(_ATTEMPTS):
            if architecture not in self.seen:
                break
            mutant = self.space.canonical(self.space.mutate(architecture, self.random))
            architecture = mutant if mutant in self.seen or self.space.admits(mutant) else architecture
        return architecture

    def _new(self) -> Architecture | None:
        """A strategy that keeps repeating itself must not leave workers idle, so it is helped along."""
        for attempt in range(50 * _ATTEMPTS):
            drawn = self.propose() if attempt < 3 * _ATTEMPTS else self.space.sample(self.random)
            architecture = self.space.canonical(drawn)
            architecture = architecture if attempt < _ATTEMPTS else self.mutated_until_new(architecture)
            if architecture not in self.seen and self.space.admits(architecture):
                return architecture
        return None
